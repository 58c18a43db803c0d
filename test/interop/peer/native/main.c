/* Sets UCX up, then runs commands and makes progress until standard input ends. */
#define _GNU_SOURCE
#include "peer.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

ucp_context_h context;
ucp_worker_h worker;

static const struct {
    const char *name;
    command_t *run;
} commands[] = {
    {"address", get_address},
    {"listen", start_listening},
    {"accept", accept_client},
    {"reject", reject_client},
    {"connect", connect_to_listener},
    {"connectAddress", connect_to_address},
    {"flush", flush_endpoint},
    {"flushWorker", flush_worker},
    {"close", close_endpoint},
    {"closed", wait_until_closed},
    {"tagSend", tag_send},
    {"tagRecv", tag_recv},
    {"tagProbe", tag_probe},
    {"amSend", am_send},
    {"amRecv", am_recv},
    {"streamSend", stream_send},
    {"streamRecv", stream_recv},
    {"map", map_region},
    {"check", check_region},
    {"read", read_region},
    {"attach", attach_remote},
    {"put", put_remote},
    {"get", get_remote},
    {"atomic", atomic_remote},
    {"fence", fence_worker},
};

/* Oldest first, so that commands which wait for the same thing get it in order. */
static job_t *jobs;
static job_t **jobs_end = &jobs;

static void free_job(job_t *job)
{
    if (UCS_PTR_IS_PTR(job->request)) {
        ucp_request_free(job->request);
    }
    free(job->buffer);
    free(job->pieces);
    free(job->line);
    free(job);
}

static void start_job(const char *line)
{
    job_t *job = calloc(1, sizeof(*job));
    job->line  = strdup(line);

    for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++) {
        if (!is(job, "command", commands[i].name)) {
            continue;
        }
        if (commands[i].run(job)) {
            free_job(job);
        } else {
            *jobs_end = job;
            jobs_end  = &job->next;
        }
        return;
    }
    require(false, line);
}

static void poll_jobs(void)
{
    for (jobs_end = &jobs; *jobs_end != NULL;) {
        job_t *job = *jobs_end;
        if (job->poll(job)) {
            *jobs_end = job->next;
            free_job(job);
        } else {
            jobs_end = &job->next;
        }
    }
}

/* Returns false at the end of the input. */
static bool read_commands(long wait_ns)
{
    static char input[1 << 16];
    static size_t filled;

    struct pollfd readable = {.fd = STDIN_FILENO, .events = POLLIN};
    if (ppoll(&readable, 1, &(struct timespec){.tv_nsec = wait_ns}, NULL) <= 0) {
        return true;
    }
    ssize_t count = read(STDIN_FILENO, input + filled, sizeof(input) - filled);
    if (count <= 0) {
        return false;
    }
    filled += count;

    char *line = input, *end;
    while ((end = memchr(line, '\n', input + filled - line)) != NULL) {
        *end = '\0';
        start_job(line);
        line = end + 1;
    }
    filled -= line - input;
    memmove(input, line, filled);
    return true;
}

static void start_ucx(uint64_t client_id)
{
    ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES,
        .features   = UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM | UCP_FEATURE_RMA |
                      UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64,
    };
    require(ucp_init(&params, NULL, &context) == UCS_OK, "ucp_init");

    ucp_worker_params_t worker_params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID,
        .client_id  = client_id,
    };
    require(ucp_worker_create(context, &worker_params, &worker) == UCS_OK, "ucp_worker_create");
    set_am_handlers();
}

int main(int argc, char **argv)
{
    /* An idle peer naps instead of spinning, so that many can share a few cores. */
    const long nap_ns = 100000;
    bool busy;

    setvbuf(stdout, NULL, _IOLBF, 0);
    start_ucx(argc > 1 ? strtoull(argv[1], NULL, 0) : 0);
    do {
        busy = ucp_worker_progress(worker) > 0;
        poll_jobs();
    } while (read_commands(busy ? 0 : nap_ns));

    /* No teardown: UCX cannot cancel all that a test may have left pending. */
    _exit(0);
}
