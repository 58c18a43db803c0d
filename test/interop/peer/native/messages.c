/* Tag messages, active messages and streams. */
#include "peer.h"

#include <stdlib.h>
#include <string.h>

#define AM_IDS 4

typedef struct active_message {
    struct active_message *next;
    uint8_t *header;
    size_t header_length;
    /* The bytes, or UCX's descriptor for them if this is a rendezvous. */
    void *data;
    size_t length;
    bool rendezvous;
    int reply_index;
} active_message_t;

static struct inbox {
    active_message_t *first, *last;
} inboxes[AM_IDS];

/* The job's buffer as UCX takes it: contiguous, or cut into a list if `pieces` is given. */
typedef struct {
    void *start;
    size_t count;
    ucp_request_param_t param;
} payload_t;

static payload_t describe_buffer(job_t *job)
{
    size_t size = number(job, "size"), count = number(job, "pieces");
    if (count == 0) {
        return (payload_t){job->buffer, size};
    }
    job->pieces = calloc(count, sizeof(*job->pieces));
    for (size_t i = 0; i < count; i++) {
        size_t start   = size * i / count;
        job->pieces[i] = (ucp_dt_iov_t){job->buffer + start, size * (i + 1) / count - start};
    }
    return (payload_t){job->pieces, count,
                       {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE, .datatype = UCP_DATATYPE_IOV}};
}

static payload_t outgoing(job_t *job)
{
    job->buffer = new_pattern(number(job, "seed"), number(job, "start"), number(job, "size"));
    return describe_buffer(job);
}

static payload_t incoming(job_t *job)
{
    job->buffer = calloc(1, number(job, "size"));
    return describe_buffer(job);
}

static size_t match(const job_t *job, const uint8_t *bytes, size_t length)
{
    return match_pattern(bytes, number(job, "seed"), number(job, "start"), length);
}

bool tag_send(job_t *job)
{
    payload_t payload = outgoing(job);
    __auto_type send  = number(job, "sync") ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx;
    return answer_when_done(job, send(endpoint_of(job), payload.start, payload.count,
                                      number(job, "tag"), &payload.param));
}

static bool poll_tag_recv(job_t *job)
{
    ucp_tag_recv_info_t info;
    ucs_status_t status = UCS_PTR_IS_ERR(job->request) ?
                                  UCS_PTR_STATUS(job->request) :
                                  ucp_tag_recv_request_test(job->request, &info);
    if (status != UCS_OK) {
        return answer_status(job, status);
    }
    size_t matched = match(job, job->buffer, info.length);
    return matched < info.length ?
                   answer_mismatch(job, matched) :
                   answer(job, "tag=0x%lx length=%zu", info.sender_tag, info.length);
}

/* ROCm's managed memory is a kind that UCX can write to on a host without a GPU. */
static void declare_on_gpu(payload_t *payload)
{
    payload->param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    payload->param.memory_type = UCS_MEMORY_TYPE_ROCM_MANAGED;
#if UCP_API_VERSION >= UCP_VERSION(1, 16)
    /* These releases believe only a mapping. */
    ucp_mem_map_params_t mapping = {
        .field_mask  = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                       UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address     = payload->start,
        .length      = payload->count,
        .memory_type = UCS_MEMORY_TYPE_ROCM_MANAGED,
    };
    require(ucp_mem_map(context, &mapping, &payload->param.memh) == UCS_OK, "ucp_mem_map");
    payload->param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
#endif
}

bool tag_recv(job_t *job)
{
    payload_t payload = incoming(job);
    ucp_tag_t mask    = has(job, "mask") ? number(job, "mask") : UINT64_MAX;

    payload.param.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    if (number(job, "gpu")) {
        declare_on_gpu(&payload);
    }
    job->request = ucp_tag_recv_nbx(worker, payload.start, payload.count, number(job, "tag"), mask,
                                    &payload.param);
    return wait_for(job, poll_tag_recv);
}

static bool poll_tag_probe(job_t *job)
{
    ucp_tag_recv_info_t info;
    return ucp_tag_probe_nb(worker, number(job, "tag"), UINT64_MAX, 0, &info) != NULL &&
           answer(job, "length=%zu", info.length);
}

bool tag_probe(job_t *job)
{
    return wait_for(job, poll_tag_probe);
}

/* The header is the pattern of the next seed, kept behind the data for as long as the job lives. */
bool am_send(job_t *job)
{
    size_t size = number(job, "size"), header_size = number(job, "headerSize");
    uint8_t *header = new_pattern(number(job, "seed") + 1, 0, header_size);
    job->buffer     = realloc(new_pattern(number(job, "seed"), 0, size), size + header_size + 1);
    memcpy(job->buffer + size, header, header_size);
    free(header);

    payload_t payload = describe_buffer(job);
    payload.param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    payload.param.flags = (number(job, "reply") ? UCP_AM_SEND_FLAG_REPLY : 0) |
                          (is(job, "protocol", "eager") ? UCP_AM_SEND_FLAG_EAGER : 0) |
                          (is(job, "protocol", "rendezvous") ? UCP_AM_SEND_FLAG_RNDV : 0);
    return answer_when_done(job, ucp_am_send_nbx(endpoint_of(job), number(job, "id"),
                                                 job->buffer + size, header_size, payload.start,
                                                 payload.count, &payload.param));
}

static void *copy_of(const void *bytes, size_t length)
{
    return memcpy(malloc(length), bytes, length);
}

static ucs_status_t on_active_message(void *arg, const void *header, size_t header_length,
                                      void *data, size_t length, const ucp_am_recv_param_t *param)
{
    struct inbox *inbox       = arg;
    bool rendezvous           = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    bool has_reply            = param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP;
    active_message_t *message = malloc(sizeof(*message));

    *message = (active_message_t){
        .header        = copy_of(header, header_length),
        .header_length = header_length,
        .data          = rendezvous ? data : copy_of(data, length),
        .length        = length,
        .rendezvous    = rendezvous,
        .reply_index   = has_reply ? (int)index_of_endpoint(param->reply_ep) : -1,
    };
    *(inbox->first == NULL ? &inbox->first : &inbox->last->next) = message;
    inbox->last = message;
    return rendezvous ? UCS_INPROGRESS : UCS_OK;
}

void set_am_handlers(void)
{
    for (unsigned id = 0; id < AM_IDS; id++) {
        ucp_am_handler_param_t param = {
            .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                          UCP_AM_HANDLER_PARAM_FIELD_ARG,
            .id         = id,
            .cb         = on_active_message,
            .arg        = &inboxes[id],
        };
        require(ucp_worker_set_am_recv_handler(worker, &param) == UCS_OK, "setting a handler");
    }
}

static bool answer_active_message(job_t *job, const active_message_t *message)
{
    size_t length  = number(job, "drop") ? 0 : message->length;
    size_t matched = match(job, job->buffer, length);
    if (matched < length) {
        return answer_mismatch(job, matched);
    }
    matched = match_pattern(message->header, number(job, "seed") + 1, 0, message->header_length);
    if (matched < message->header_length) {
        return answer(job, "-- header byte %zu is wrong", matched);
    }
    return answer(job, "length=%zu headerLength=%zu replyEp=%d rendezvous=%d", message->length,
                  message->header_length, message->reply_index, message->rendezvous);
}

static bool poll_am_data(job_t *job)
{
    ucs_status_t status = request_status(job);
    if (status == UCS_INPROGRESS) {
        return false;
    }
    status == UCS_OK ? answer_active_message(job, job->message) : answer_status(job, status);
    free(job->message->header);
    free(job->message);
    return true;
}

static bool poll_inbox(job_t *job)
{
    struct inbox *inbox       = &inboxes[number(job, "id")];
    active_message_t *message = job->message = inbox->first;
    if (message == NULL) {
        return false;
    }
    inbox->first = message->next;

    if (!message->rendezvous) {
        job->buffer = message->data;
    } else if (number(job, "drop")) {
        ucp_am_data_release(worker, message->data);
    } else {
        job->buffer  = calloc(1, message->length);
        job->request = ucp_am_recv_data_nbx(worker, message->data, job->buffer, message->length,
                                            &(ucp_request_param_t){0});
    }
    return wait_for(job, poll_am_data);
}

bool am_recv(job_t *job)
{
    require(number(job, "id") < AM_IDS, job->line);
    return wait_for(job, poll_inbox);
}

bool stream_send(job_t *job)
{
    payload_t payload = outgoing(job);
    return answer_when_done(job, ucp_stream_send_nbx(endpoint_of(job), payload.start,
                                                     payload.count, &payload.param));
}

static bool poll_stream_recv(job_t *job)
{
    ucs_status_t status = request_status(job);
    if (status != UCS_OK) {
        return answer_status(job, status);
    }
    size_t size = number(job, "size"), matched = match(job, job->buffer, size);
    return matched < size ? answer_mismatch(job, matched) : answer(job, "length=%zu", size);
}

bool stream_recv(job_t *job)
{
    payload_t payload = incoming(job);
    size_t length;

    payload.param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    payload.param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    job->request = ucp_stream_recv_nbx(endpoint_of(job), payload.start, payload.count, &length,
                                       &payload.param);
    return wait_for(job, poll_stream_recv);
}
