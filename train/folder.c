#include "train/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

#define CHECKPOINT_FILE "checkpoint.safetensors"
#define REPORT_FILE "report.html"
#define START_FILE "mlpc-start.json"

Status folder_path(char path[PATH_MAX], const char *folder, const char *name) {
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX) return STATUS_OK;
    return fail(STATUS_IO, "this path is too long: %s", folder);
}

static Status name_files(Folder *folder, const char *path) {
    folder->path = path;
    TRY(folder_path(folder->model, path, MODEL_FILE));
    TRY(folder_path(folder->checkpoint, path, CHECKPOINT_FILE));
    TRY(folder_path(folder->metrics_path, path, "metrics.jsonl"));
    return folder_path(folder->start, path, START_FILE);
}

static int64_t metrics_length(const Folder *folder) {
    struct stat info;
    return fstat(fileno(folder->metrics), &info) == 0 ? info.st_size : -1;
}

/* The lock is on the one file that is never renamed over, and ends with the process. */
static Status lock(Folder *folder) {
    TRY(file_may_write(folder->metrics_path, true));
    FILE *metrics = fopen(folder->metrics_path, "ae");
    if (!metrics) return file_fail("write in", folder->path);
    struct stat info;
    const bool locked = flock(fileno(metrics), LOCK_EX | LOCK_NB) == 0;
    /* The last holder may have removed the file between the open and the lock. */
    if (locked && fstat(fileno(metrics), &info) == 0 && info.st_nlink > 0) {
        folder->metrics = metrics;
        return STATUS_OK;
    }
    const Status status = locked || errno == EWOULDBLOCK
                              ? fail(STATUS_IO, "another run is writing to %s", folder->path)
                              : file_fail("lock", folder->metrics_path);
    fclose(metrics);
    return status;
}

/* What a kill left of a save. The lock shows that nothing is writing these now. */
static void remove_temporaries(const Folder *folder) {
    static const char *const stems[] = {
        MODEL_FILE FILE_TEMPORARY_MARK, CHECKPOINT_FILE FILE_TEMPORARY_MARK,
        REPORT_FILE FILE_TEMPORARY_MARK, START_FILE FILE_TEMPORARY_MARK};
    DIR *listing = opendir(folder->path);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        for (size_t i = 0; i < sizeof stems / sizeof *stems; i++)
            if (!strncmp(entry->d_name, stems[i], strlen(stems[i])))
                unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

static Status make_folders(Folder *folder) {
    char parent[PATH_MAX];
    for (const char *slash = folder->path; (slash = strchr(slash + 1, '/')) && slash[1];) {
        snprintf(parent, sizeof parent, "%.*s", (int)(slash - folder->path), folder->path);
        mkdir(parent, 0777); /* a failure shows in the next one */
    }
    folder->made = mkdir(folder->path, 0777) == 0;
    return folder->made || errno == EEXIST ? STATUS_OK : file_fail("create", folder->path);
}

static Status check_replaceable(const Folder *folder, bool overwrite) {
    char report[PATH_MAX];
    TRY(folder_path(report, folder->path, REPORT_FILE));
    if (!overwrite && access(folder->checkpoint, F_OK) == 0)
        return fail(STATUS_IO,
                    "%s holds a run: go on with --resume %s, replace it with"
                    " --overwrite, or choose another --out",
                    folder->path, folder->path);
    TRY(file_may_write(folder->model, overwrite));
    TRY(file_may_write(folder->checkpoint, overwrite));
    TRY(file_may_write(report, overwrite));
    return metrics_length(folder) ? file_may_write(folder->metrics_path, overwrite) : STATUS_OK;
}

static Status write_json(FILE *stream, const void *json) {
    if (json_dumpf(json, stream, JSON_INDENT(1)) == 0 || ferror(stream)) return STATUS_OK;
    return fail(STATUS_MEMORY, "out of memory for the settings");
}

Status folder_create(Folder *folder, const char *path, bool overwrite, const json_t *settings) {
    TRY(name_files(folder, path));
    TRY(make_folders(folder));
    TRY(lock(folder));
    TRY(check_replaceable(folder, overwrite));
    remove_temporaries(folder);
    TRY(file_write(folder->start, true, write_json, settings));
    folder->wrote_start = true;
    return STATUS_OK;
}

static Status read_start(const Folder *folder, json_t **start) {
    if (access(folder->start, F_OK) != 0) return STATUS_OK;
    json_error_t error;
    *start = json_load_file(folder->start, 0, &error);
    return *start ? STATUS_OK : fail(STATUS_DATA, "%s: %s", folder->start, error.text);
}

Status folder_peek(Folder *folder, const char *path, json_t **start) {
    TRY(name_files(folder, path));
    folder->path = NULL;
    return read_start(folder, start);
}

Status folder_reopen(Folder *folder, const char *path, json_t **start) {
    TRY(name_files(folder, path));
    if (access(folder->start, F_OK) != 0 && access(folder->checkpoint, F_OK) != 0)
        return fail(STATUS_IO, "%s holds no run to resume: %m", path);
    TRY(lock(folder));
    remove_temporaries(folder);
    return read_start(folder, start);
}

Status folder_begin(Folder *folder, int64_t metrics_bytes) {
    /* Shorter means that someone cut or removed the file; the run can go on without those lines. */
    if (metrics_length(folder) > metrics_bytes &&
        ftruncate(fileno(folder->metrics), metrics_bytes) != 0)
        return file_fail("write", folder->metrics_path);
    if (unlink(folder->start) != 0 && errno != ENOENT) return file_fail("remove", folder->start);
    folder->made = folder->wrote_start = false;
    return STATUS_OK;
}

Status folder_flush(Folder *folder, int64_t *bytes) {
    if (!folder->metrics) return STATUS_OK;
    if (fflush(folder->metrics) != 0 || ferror(folder->metrics) ||
        (bytes && (fsync(fileno(folder->metrics)) != 0 || (*bytes = metrics_length(folder)) < 0)))
        return file_fail("write", folder->metrics_path);
    return STATUS_OK;
}

void folder_close(Folder *folder) {
    if (folder->wrote_start) unlink(folder->start);
    if (folder->metrics) {
        fflush(folder->metrics);
        if (metrics_length(folder) == 0) unlink(folder->metrics_path);
        fclose(folder->metrics);
    }
    if (folder->made) rmdir(folder->path);
}
