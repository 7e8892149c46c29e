#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <sys/random.h>
#include <unistd.h>

Status file_may_write(const char *path, bool overwrite) {
    struct stat info;
    if (lstat(path, &info) != 0) return errno == ENOENT ? STATUS_OK : file_fail("write", path);
    if (!S_ISREG(info.st_mode))
        return fail(STATUS_IO, "%s exists and is not a plain file: choose another name", path);
    if (!overwrite) return fail(STATUS_IO, "%s exists: pass --overwrite to replace it", path);
    return STATUS_OK;
}

/* Makes a rename outlast a power cut. The file is whole either way, and some file systems cannot
 * sync a folder, so a failure here is not the write's failure. */
static void sync_folder_of(char *path) {
    const int folder = open(dirname(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    fsync(folder);
    close(folder);
}

Status file_write(const char *path, bool overwrite, FileWriter write, const void *context) {
    TRY(file_may_write(path, overwrite));
    unsigned number = 0;
    if (getentropy(&number, sizeof number) != 0) return file_fail("write", path);
    char temporary[PATH_MAX];
    if (snprintf(temporary, PATH_MAX, "%s" FILE_TEMPORARY_MARK "%08x", path, number) >= PATH_MAX)
        return fail(STATUS_IO, "this path is too long: %s", path);
    FILE *stream = fopen(temporary, "wxe");
    if (!stream) return file_fail("write", path);
    struct stat old;
    if (stat(path, &old) == 0) file_copy_permissions(fileno(stream), &old);

    Status status = write(stream, context);
    if (!status && (fflush(stream) != 0 || ferror(stream) || fsync(fileno(stream)) != 0))
        status = file_fail("write", path);
    if (fclose(stream) != 0 && !status) status = file_fail("write", path);
    if (!status && rename(temporary, path) != 0) status = file_fail("write", path);
    if (status) unlink(temporary);
    if (!status) sync_folder_of(temporary);
    return status;
}
