/* What the command says on stderr, and its exit codes. */
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>

#include "cli/cli.h"

mlpc_ranks *joined_ranks;

int complain(int code, const char *format, ...) {
    const int rank = mlpc_rank(joined_ranks);
    if (rank && !mlpc_ranks_lost(joined_ranks)) return code;
    char message[2 * PATH_MAX]; /* written at once, as ranks share the stream */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (rank)
        fprintf(stderr, "mlpc on rank %d: %s\n", rank, message);
    else
        fprintf(stderr, "mlpc: %s\n", message);
    return code;
}

int exit_code(mlpc_status status) {
    if (status == MLPC_OK) return EXIT_SUCCESS;
    return complain(status == MLPC_USAGE ? EXIT_USAGE : EXIT_FAILURE, "%s", mlpc_error());
}

void log_to(const char *lines, void *stream) { fputs(lines, stream); }
