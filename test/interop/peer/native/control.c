/* Reads a command's `name=value` fields and writes its answer. */
#include "peer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLOB_PREFIX "hex:"

void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "peer cannot go on: %s\n", what);
        _exit(1);
    }
}

static const char *find_field(const job_t *job, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = job->line; *at != '\0'; at += strspn(at, " ")) {
        if (strncmp(at, name, length) == 0 && at[length] == '=') {
            return at + length + 1;
        }
        at += strcspn(at, " ");
    }
    return NULL;
}

bool has(const job_t *job, const char *name)
{
    return find_field(job, name) != NULL;
}

/* 0 if the field is absent. */
uint64_t number(const job_t *job, const char *name)
{
    return has(job, name) ? strtoull(find_field(job, name), NULL, 0) : 0;
}

bool is(const job_t *job, const char *name, const char *value)
{
    const char *at = find_field(job, name);
    return at != NULL && strcspn(at, " ") == strlen(value) && !strncmp(at, value, strlen(value));
}

char *text(const job_t *job, const char *name)
{
    const char *at = find_field(job, name);
    require(at != NULL, name);
    return strndup(at, strcspn(at, " "));
}

void *blob(const job_t *job, const char *name)
{
    char *field        = text(job, name);
    const char *digits = field + strlen(BLOB_PREFIX);
    size_t length      = strlen(digits) / 2;
    uint8_t *bytes     = malloc(length);
    for (size_t i = 0; i < length; i++) {
        sscanf(digits + 2 * i, "%2hhx", &bytes[i]);
    }
    free(field);
    return bytes;
}

/* The result lasts until the next call. */
char *hex(const void *bytes, size_t length)
{
    static char *field;
    field    = realloc(field, sizeof(BLOB_PREFIX) + 2 * length);
    char *at = stpcpy(field, BLOB_PREFIX);
    for (size_t i = 0; i < length; i++) {
        at += sprintf(at, "%02x", ((const uint8_t *)bytes)[i]);
    }
    return field;
}

bool answer(job_t *job, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    /* UCX logs to the same stream, from another thread too. */
    flockfile(stdout);
    printf("answer=%lu ", number(job, "job"));
    vprintf(format, values);
    printf("\n");
    funlockfile(stdout);
    va_end(values);
    return true;
}

bool answer_status(job_t *job, ucs_status_t status)
{
    if (status == UCS_INPROGRESS) {
        return false;
    }
    return status == UCS_OK ? answer(job, "%s", "") :
                              answer(job, "status=%d -- %s", status, ucs_status_string(status));
}

bool answer_mismatch(job_t *job, size_t index)
{
    return answer(job, "-- byte %zu is wrong", index);
}

bool wait_for(job_t *job, bool (*poll)(job_t *))
{
    job->poll = poll;
    return false;
}

ucs_status_t request_status(const job_t *job)
{
    return UCS_PTR_IS_PTR(job->request) ? ucp_request_check_status(job->request) :
                                          UCS_PTR_STATUS(job->request);
}

static bool poll_request(job_t *job)
{
    return answer_status(job, request_status(job));
}

bool answer_when_done(job_t *job, ucs_status_ptr_t request)
{
    job->request = request;
    return wait_for(job, poll_request);
}
