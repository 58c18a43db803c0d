/*
 * Linked into the native peer, where it stands in for the C library's send calls and notes what
 * they sent. Each line of $RECORD_TO is a descriptor, then bytes in hex.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static FILE *record;

__attribute__((constructor)) static void open_record(void)
{
    record = fopen(getenv("RECORD_TO"), "w");
}

/* UCX also asks the kernel about routes through these calls. */
static int is_tcp(int fd)
{
    int domain;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof(domain)});
    return domain == AF_INET;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    flockfile(record);
    ssize_t sent = syscall(SYS_sendmsg, fd, message, flags), left = sent;
    if (sent > 0 && is_tcp(fd)) {
        fprintf(record, "%d ", fd);
        for (const struct iovec *piece = message->msg_iov; left > 0; piece++) {
            for (size_t i = 0; i < piece->iov_len && left > 0; i++, left--) {
                fprintf(record, "%02x", ((unsigned char *)piece->iov_base)[i]);
            }
        }
        fprintf(record, "\n");
        fflush(record);
    }
    funlockfile(record);
    return sent;
}

ssize_t send(int fd, const void *bytes, size_t length, int flags)
{
    struct iovec whole = {(void *)bytes, length};
    return sendmsg(fd, &(struct msghdr){.msg_iov = &whole, .msg_iovlen = 1}, flags);
}
