/* What the command says on stderr, and its exit codes. */
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/printable.h"
#include "cli/cli.h"

mlpc_ranks *joined_ranks;

void say(FILE *stream, const char *format, ...) {
    char text[3 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *shown = printable_copy(text);
    fputs(shown ? shown : "mlpc: out of memory\n", stream); /* at once, as ranks share the stream */
    free(shown);
}

int complain(int code, const char *format, ...) {
    const int rank = mlpc_rank(joined_ranks);
    if (rank && !mlpc_ranks_lost(joined_ranks)) return code;
    char message[2 * PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (rank)
        say(stderr, "mlpc on rank %d: %s\n", rank, message);
    else
        say(stderr, "mlpc: %s\n", message);
    return code;
}

int exit_code(mlpc_status status) {
    if (status == MLPC_OK) return EXIT_SUCCESS;
    return complain(status == MLPC_USAGE ? EXIT_USAGE : EXIT_FAILURE, "%s", mlpc_error());
}

void log_to(const char *lines, void *stream) { fputs(lines, stream); }
