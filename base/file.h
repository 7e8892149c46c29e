/* Files that are written whole or not at all. */
#ifndef MLPC_BASE_FILE_H
#define MLPC_BASE_FILE_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

/* A temporary file is named after its target, then this, then a random number. */
#define FILE_TEMPORARY_MARK ".mlpc-tmp-"

/* Need not check its writes: the stream's error flag is read afterwards. */
typedef Status (*FileWriter)(FILE *stream, const void *context);

/* Fails if `path` exists, unless it is a plain file and `overwrite` is set. */
C_API Status file_may_write(const char *path, bool overwrite);

/* Writes a temporary file, syncs it and renames it. A failure leaves `path` as it was. A file
 * that is replaced keeps its permissions. */
C_API Status file_write(const char *path, bool overwrite, FileWriter write, const void *context);

/* Gives an open file the owner, group and mode of `like`, as far as the system allows: only root
 * may give a file away, and some file systems keep no modes. */
static inline void file_copy_permissions(int file, const struct stat *like) {
    if (fchown(file, like->st_uid, like->st_gid) != 0) (void)!fchown(file, (uid_t)-1, like->st_gid);
    fchmod(file, like->st_mode & ACCESSPERMS);
}

/* STATUS_IO, with the message "cannot VERB PATH: " and errno's text. */
#define file_fail(verb, path) fail(STATUS_IO, "cannot %s %s: %m", verb, path)

#endif
