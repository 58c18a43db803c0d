/*
 * The native end of the browser example: it sends each small active message back.
 *
 *   cc echo.c -o echo -lucp -lucs && ./echo 13337
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

#define TO_NATIVE 2

static ucp_worker_h worker;

static void check(ucs_status_t status, const char *call)
{
    if (status != UCS_OK) {
        fprintf(stderr, "%s: %s\n", call, ucs_status_string(status));
        exit(1);
    }
}

static void on_sent(void *request, ucs_status_t status, void *copy)
{
    free(copy);
    ucp_request_free(request);
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *received)
{
    if (!(received->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP) ||
        (received->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        return UCS_OK;
    }

    /* UCX takes `data` back when this returns, and the send may finish later. */
    void *copy = malloc(length + 1);
    check(copy ? UCS_OK : UCS_ERR_NO_MEMORY, "malloc");
    memcpy(copy, data, length);
    ucp_request_param_t send = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_FLAGS,
        .flags        = UCP_AM_SEND_FLAG_REPLY,
        .cb.send      = on_sent,
        .user_data    = copy,
    };
    if (!UCS_PTR_IS_PTR(ucp_am_send_nbx(received->reply_ep, TO_NATIVE, NULL, 0, copy, length, &send))) {
        free(copy);
    }
    return UCS_OK;
}

static void on_client_gone(void *arg, ucp_ep_h endpoint, ucs_status_t status)
{
    ucp_request_param_t force = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
        .flags        = UCP_EP_CLOSE_FLAG_FORCE,
    };
    void *request = ucp_ep_close_nbx(endpoint, &force);
    if (UCS_PTR_IS_PTR(request)) {
        ucp_request_free(request);
    }
}

static void on_client(ucp_conn_request_h request, void *arg)
{
    ucp_ep_params_t params = {
        .field_mask     = UCP_EP_PARAM_FIELD_CONN_REQUEST | UCP_EP_PARAM_FIELD_ERR_HANDLER |
                          UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
        .conn_request   = request,
        .err_mode       = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler.cb = on_client_gone,
    };
    ucp_ep_h endpoint;
    ucs_status_t status = ucp_ep_create(worker, &params, &endpoint);
    printf("client: %s\n", ucs_status_string(status));
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);

    ucp_context_h context;
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES,
        .features   = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
    };
    check(ucp_init(&params, NULL, &context), "ucp_init");
    check(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker), "ucp_worker_create");

    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
        .id         = TO_NATIVE,
        .cb         = on_message,
    };
    check(ucp_worker_set_am_recv_handler(worker, &handler), "ucp_worker_set_am_recv_handler");

    struct sockaddr_in address = {
        .sin_family      = AF_INET,
        .sin_port        = htons(argc > 1 ? atoi(argv[1]) : 13337),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
    ucp_listener_params_t listening = {
        .field_mask      = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr        = {(struct sockaddr *)&address, sizeof(address)},
        .conn_handler.cb = on_client,
    };
    ucp_listener_h listener;
    check(ucp_listener_create(worker, &listening, &listener), "ucp_listener_create");
    printf("UCX %s echoes on port %d\n", ucp_get_version_string(), ntohs(address.sin_port));

    for (;;) {
        if (!ucp_worker_progress(worker)) {
            ucp_worker_wait(worker);
        }
    }
}
