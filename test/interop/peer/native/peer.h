/*
 * A UCX program that does as its standard input says, and checks every byte it receives.
 * ../commands.ts describes the commands.
 */
#ifndef PEER_H
#define PEER_H

#include <stdbool.h>
#include <stdint.h>
#include <ucp/api/ucp.h>

/* One command, from the moment it is read until it is answered. */
typedef struct job {
    struct job *next;
    /* The command's line. */
    char *line;
    /* Called after each round of progress; returns true once it has answered. */
    bool (*poll)(struct job *);
    ucs_status_ptr_t request;
    uint8_t *buffer;
    ucp_dt_iov_t *pieces;
    uint64_t operands[2];
    struct active_message *message;
} job_t;

/* Each command either answers and returns true, or sets job->poll and returns false. */
typedef bool command_t(job_t *job);

extern ucp_context_h context;
extern ucp_worker_h worker;

/* control.c */
uint64_t number(const job_t *job, const char *name);
bool has(const job_t *job, const char *name);
bool is(const job_t *job, const char *name, const char *value);
char *text(const job_t *job, const char *name);
void *blob(const job_t *job, const char *name);
char *hex(const void *bytes, size_t length);
bool answer(job_t *job, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool answer_status(job_t *job, ucs_status_t status);
bool answer_mismatch(job_t *job, size_t index);
bool wait_for(job_t *job, bool (*poll)(job_t *));
ucs_status_t request_status(const job_t *job);
bool answer_when_done(job_t *job, ucs_status_ptr_t request);
void require(bool condition, const char *what);

/* pattern.c */
uint8_t *new_pattern(uint32_t seed, size_t start, size_t length);
/* The index of the first byte that differs from the pattern, or `length`. */
size_t match_pattern(const uint8_t *bytes, uint32_t seed, size_t start, size_t length);

/* connections.c */
ucp_ep_h endpoint_of(const job_t *job);
unsigned index_of_endpoint(ucp_ep_h ep);
command_t get_address, start_listening, accept_client, reject_client, connect_to_listener,
        connect_to_address, flush_endpoint, flush_worker, close_endpoint, wait_until_closed;

/* messages.c */
void set_am_handlers(void);
command_t tag_send, tag_recv, tag_probe, am_send, am_recv, stream_send, stream_recv;

/* memory.c */
command_t map_region, check_region, read_region, attach_remote, put_remote, get_remote,
        atomic_remote, fence_worker;

#endif
