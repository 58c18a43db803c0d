/* Listeners and endpoints. */
#include "peer.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ENDPOINTS 4096
#define MAX_REQUESTS  4096

typedef struct {
    /* NULL once it has been closed here. */
    ucp_ep_h ep;
    /* What the error callback was given. */
    ucs_status_t failure;
} endpoint_t;

static endpoint_t endpoints[MAX_ENDPOINTS];
static unsigned endpoint_count;

static ucp_listener_h listener;
static ucp_conn_request_h requests[MAX_REQUESTS];
static unsigned requests_received, requests_taken;

static endpoint_t *new_endpoint(void)
{
    require(endpoint_count < MAX_ENDPOINTS, "too many endpoints");
    return &endpoints[endpoint_count++];
}

ucp_ep_h endpoint_of(const job_t *job)
{
    uint64_t index = number(job, "ep");
    require(index < endpoint_count && endpoints[index].ep != NULL, job->line);
    return endpoints[index].ep;
}

/* An active message may name a reply endpoint that UCX made by itself. */
unsigned index_of_endpoint(ucp_ep_h ep)
{
    for (unsigned i = 0; i < endpoint_count; i++) {
        if (endpoints[i].ep == ep) {
            return i;
        }
    }
    new_endpoint()->ep = ep;
    return endpoint_count - 1;
}

static void on_failure(void *endpoint, ucp_ep_h ep, ucs_status_t status)
{
    ((endpoint_t *)endpoint)->failure = status;
}

static ucs_status_t create_endpoint(const job_t *job, ucp_ep_params_t params, unsigned *index)
{
    endpoint_t *endpoint = new_endpoint();
    *index               = endpoint - endpoints;

    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode    = is(job, "errorMode", "none") ? UCP_ERR_HANDLING_MODE_NONE :
                                                        UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = (ucp_err_handler_t){.cb = on_failure, .arg = endpoint};
    return ucp_ep_create(worker, &params, &endpoint->ep);
}

static bool answer_with_endpoint(job_t *job, ucp_ep_params_t params)
{
    unsigned index;
    ucs_status_t status = create_endpoint(job, params, &index);
    return status == UCS_OK ? answer(job, "ep=%u", index) : answer_status(job, status);
}

/* The result lasts until the next call. */
static ucs_sock_addr_t socket_address(const job_t *job)
{
    static struct sockaddr_storage storage;
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST}, *found;
    char *host = text(job, "host"), *port = has(job, "port") ? text(job, "port") : strdup("0");

    require(getaddrinfo(host, port, &hints, &found) == 0, job->line);
    ucs_sock_addr_t address = {memcpy(&storage, found->ai_addr, found->ai_addrlen),
                               found->ai_addrlen};
    freeaddrinfo(found);
    free(host);
    free(port);
    return address;
}

bool get_address(job_t *job)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    require(ucp_worker_query(worker, &attr) == UCS_OK, "ucp_worker_query");
    answer(job, "address=%s", hex(attr.address, attr.address_length));
    ucp_worker_release_address(worker, attr.address);
    return true;
}

static void on_request(ucp_conn_request_h request, void *unused)
{
    require(requests_received < MAX_REQUESTS, "too many connection requests");
    requests[requests_received++] = request;
}

bool start_listening(job_t *job)
{
    ucp_listener_params_t params = {
        .field_mask   = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr     = socket_address(job),
        .conn_handler = {.cb = on_request},
    };
    require(listener == NULL, "one listener at most");
    ucs_status_t status = ucp_listener_create(worker, &params, &listener);
    if (status != UCS_OK) {
        return answer_status(job, status);
    }

    ucp_listener_attr_t attr = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    char port[NI_MAXSERV];
    require(ucp_listener_query(listener, &attr) == UCS_OK, "ucp_listener_query");
    getnameinfo((struct sockaddr *)&attr.sockaddr, sizeof(attr.sockaddr), NULL, 0, port,
                sizeof(port), NI_NUMERICSERV);
    return answer(job, "port=%s", port);
}

static bool poll_accept(job_t *job)
{
    if (requests_taken == requests_received) {
        return false;
    }
    ucp_ep_params_t params = {
        .field_mask   = UCP_EP_PARAM_FIELD_CONN_REQUEST,
        .conn_request = requests[requests_taken++],
    };
    ucp_conn_request_attr_t client = {
        .field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                      UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID,
    };
    char host[NI_MAXHOST];
    require(ucp_conn_request_query(params.conn_request, &client) == UCS_OK, "querying a request");
    getnameinfo((struct sockaddr *)&client.client_address, sizeof(client.client_address), host,
                sizeof(host), NULL, 0, NI_NUMERICHOST);

    unsigned index;
    ucs_status_t status = create_endpoint(job, params, &index);
    if (status != UCS_OK) {
        return answer_status(job, status);
    }
    return answer(job, "ep=%u clientId=0x%lx clientHost=%s", index, client.client_id, host);
}

bool accept_client(job_t *job)
{
    return wait_for(job, poll_accept);
}

static bool poll_reject(job_t *job)
{
    return requests_taken < requests_received &&
           answer_status(job, ucp_listener_reject(listener, requests[requests_taken++]));
}

bool reject_client(job_t *job)
{
    return wait_for(job, poll_reject);
}

bool connect_to_listener(job_t *job)
{
    return answer_with_endpoint(job, (ucp_ep_params_t){
        .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
        .flags      = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER |
                      (number(job, "sendClientId") ? UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID : 0),
        .sockaddr   = socket_address(job),
    });
}

bool connect_to_address(job_t *job)
{
    job->buffer = blob(job, "address");
    return answer_with_endpoint(job, (ucp_ep_params_t){
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address    = (ucp_address_t *)job->buffer,
    });
}

bool flush_endpoint(job_t *job)
{
    return answer_when_done(job, ucp_ep_flush_nbx(endpoint_of(job), &(ucp_request_param_t){0}));
}

bool flush_worker(job_t *job)
{
    return answer_when_done(job, ucp_worker_flush_nbx(worker, &(ucp_request_param_t){0}));
}

bool close_endpoint(job_t *job)
{
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
        .flags        = number(job, "force") ? UCP_EP_CLOSE_FLAG_FORCE : 0,
    };
    ucs_status_ptr_t request        = ucp_ep_close_nbx(endpoint_of(job), &param);
    endpoints[number(job, "ep")].ep = NULL;
    return answer_when_done(job, request);
}

static bool poll_closed(job_t *job)
{
    ucs_status_t failure = endpoints[number(job, "ep")].failure;
    return failure != UCS_OK && answer(job, "reason=%d", failure);
}

bool wait_until_closed(job_t *job)
{
    return wait_for(job, poll_closed);
}
