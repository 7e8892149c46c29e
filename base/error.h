/* A failure is a status for the program and a message for the person. The message is kept per
 * thread, so a worker thread hands its failure to the caller's thread itself. */
#ifndef MLPC_BASE_ERROR_H
#define MLPC_BASE_ERROR_H

#include "base/portable.h"

typedef enum {
    STATUS_OK,
    STATUS_USAGE,    /* a wrong call: the command exits 2 */
    STATUS_DATA,     /* a file's contents are wrong or past a limit */
    STATUS_IO,       /* the system refused a read or a write */
    STATUS_MEMORY,   /* host or device memory ran out */
    STATUS_DEVICE,   /* the GPU, one of its libraries or another rank failed */
    STATUS_DIVERGED, /* training left the finite numbers */
} Status;

enum { MESSAGE_BYTES = 1024 };

/* Replaces this thread's message, which is one line with its control characters spelled out. The
 * arguments may point into the old one. */
C_API void error_set(const char *format, ...) __attribute__((format(printf, 1, 2)));
C_API const char *error_message(void);

/* A macro, so that static analysis sees that `return fail(...)` never returns STATUS_OK. */
#define fail(status, ...) (error_set(__VA_ARGS__), (status))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        Status tried_ = (call);                                                                    \
        if (tried_ != STATUS_OK) return tried_;                                                    \
    } while (0)

#endif
