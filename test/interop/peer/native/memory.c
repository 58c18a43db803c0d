/* Mapped regions, and put, get and atomics on a peer's. */
#include "peer.h"

#include <stdlib.h>
#include <string.h>

#define MAX_REGIONS 1024

static uint8_t *regions[MAX_REGIONS];
static unsigned region_count;

typedef struct {
    ucp_ep_h ep;
    uint64_t address;
    ucp_rkey_h rkey;
} remote_t;

static remote_t remotes[MAX_REGIONS];
static unsigned remote_count;

bool map_region(job_t *job)
{
    require(region_count < MAX_REGIONS, "too many regions");
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address    = new_pattern(number(job, "seed"), 0, number(job, "size")),
        .length     = number(job, "size"),
    };
    ucp_mem_h handle;
    void *rkey;
    size_t rkey_length;
    require(ucp_mem_map(context, &params, &handle) == UCS_OK, "ucp_mem_map");
    require(ucp_rkey_pack(context, handle, &rkey, &rkey_length) == UCS_OK, "ucp_rkey_pack");

    regions[region_count] = params.address;
    answer(job, "region=%u address=%p size=%zu rkey=%s", region_count++, params.address,
           params.length, hex(rkey, rkey_length));
    ucp_rkey_buffer_release(rkey);
    return true;
}

static uint8_t *local_bytes(const job_t *job)
{
    return regions[number(job, "region")] + number(job, "offset");
}

static bool answer_match(job_t *job, const uint8_t *bytes)
{
    size_t size    = number(job, "size");
    size_t matched = match_pattern(bytes, number(job, "seed"), number(job, "offset"), size);
    return matched < size ? answer_mismatch(job, matched) : answer(job, "length=%zu", size);
}

bool check_region(job_t *job)
{
    return answer_match(job, local_bytes(job));
}

bool read_region(job_t *job)
{
    uint64_t value = 0;
    memcpy(&value, local_bytes(job), number(job, "bits") / 8);
    return answer(job, "value=0x%lx", value);
}

bool attach_remote(job_t *job)
{
    require(remote_count < MAX_REGIONS, "too many remote regions");
    remote_t *remote = &remotes[remote_count];
    remote->ep       = endpoint_of(job);
    remote->address  = number(job, "address");
    job->buffer      = blob(job, "rkey");

    ucs_status_t status = ucp_ep_rkey_unpack(remote->ep, job->buffer, &remote->rkey);
    return status == UCS_OK ? answer(job, "remote=%u", remote_count++) : answer_status(job, status);
}

/* The remote region, with its address moved on to the job's offset. */
static remote_t target_of(const job_t *job)
{
    remote_t target = remotes[number(job, "remote")];
    target.address += number(job, "offset");
    return target;
}

bool put_remote(job_t *job)
{
    remote_t target = target_of(job);
    size_t size     = number(job, "size");
    job->buffer     = new_pattern(number(job, "seed"), number(job, "offset"), size);
    return answer_when_done(job, ucp_put_nbx(target.ep, job->buffer, size, target.address,
                                             target.rkey, &(ucp_request_param_t){0}));
}

static bool poll_get(job_t *job)
{
    ucs_status_t status = request_status(job);
    return status == UCS_OK ? answer_match(job, job->buffer) : answer_status(job, status);
}

bool get_remote(job_t *job)
{
    remote_t target = target_of(job);
    size_t size     = number(job, "size");
    job->buffer     = calloc(1, size);
    job->request    = ucp_get_nbx(target.ep, job->buffer, size, target.address, target.rkey,
                                  &(ucp_request_param_t){0});
    return wait_for(job, poll_get);
}

static ucp_atomic_op_t atomic_operation(const job_t *job)
{
    static const char *names[] = {
        [UCP_ATOMIC_OP_ADD] = "add", [UCP_ATOMIC_OP_SWAP] = "swap", [UCP_ATOMIC_OP_CSWAP] = "cswap",
        [UCP_ATOMIC_OP_AND] = "and", [UCP_ATOMIC_OP_OR] = "or",     [UCP_ATOMIC_OP_XOR] = "xor",
    };
    ucp_atomic_op_t op = 0;
    while (!is(job, "op", names[op])) {
        require(++op < UCP_ATOMIC_OP_LAST, job->line);
    }
    return op;
}

enum { OPERAND, REPLY };

static bool poll_fetch(job_t *job)
{
    ucs_status_t status = request_status(job);
    return status == UCS_OK ? answer(job, "value=0x%lx", job->operands[REPLY]) :
                              answer_status(job, status);
}

bool atomic_remote(job_t *job)
{
    remote_t target    = target_of(job);
    ucp_atomic_op_t op = atomic_operation(job);
    bool fetch         = number(job, "fetch");

    /* For cswap UCX compares with the operand, and stores what the reply buffer holds. */
    job->operands[OPERAND] = number(job, op == UCP_ATOMIC_OP_CSWAP ? "compare" : "value");
    job->operands[REPLY]   = op == UCP_ATOMIC_OP_CSWAP ? number(job, "value") : 0;

    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | (fetch ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0),
        .datatype     = ucp_dt_make_contig(number(job, "bits") / 8),
        .reply_buffer = &job->operands[REPLY],
    };
    job->request = ucp_atomic_op_nbx(target.ep, op, &job->operands[OPERAND], 1, target.address,
                                     target.rkey, &param);
    return fetch ? wait_for(job, poll_fetch) : answer_when_done(job, job->request);
}

bool fence_worker(job_t *job)
{
    return answer_status(job, ucp_worker_fence(worker));
}
