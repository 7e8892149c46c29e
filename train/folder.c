#include "train/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/fork.h"

#define METRICS_FILE "metrics.jsonl"
#define REPORT_FILE "report.html"
#define OUT_OF_FOLD_FILE "out_of_fold.csv"
#define START_FILE "mlpc-start.json"
#define PENDING_FOLDER "mlpc-new"

Status folder_path(char path[PATH_MAX], const char *folder, const char *name) {
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX) return STATUS_OK;
    return fail(STATUS_IO, "this path is too long: %s", folder);
}

static bool holds(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && access(path, F_OK) == 0;
}

static bool holds_pending_run(const char *path) {
    return holds(path, PENDING_FOLDER "/" START_FILE) ||
           holds(path, PENDING_FOLDER "/" CHECKPOINT_FILE) ||
           holds(path, PENDING_FOLDER "/" MODEL_FILE);
}

static Status name_files(Folder *folder, bool pending) {
    snprintf(folder->home, PATH_MAX, "%s%s", folder->path, pending ? "/" PENDING_FOLDER : "");
    TRY(folder_path(folder->model, folder->home, MODEL_FILE));
    TRY(folder_path(folder->checkpoint, folder->home, CHECKPOINT_FILE));
    TRY(folder_path(folder->metrics_path, folder->home, METRICS_FILE));
    TRY(folder_path(folder->out_of_fold, folder->home, OUT_OF_FOLD_FILE));
    TRY(folder_path(folder->report, folder->home, REPORT_FILE));
    return folder_path(folder->start, folder->home, START_FILE);
}

static int64_t length_of(FILE *file) {
    struct stat info;
    return fstat(fileno(file), &info) == 0 ? info.st_size : -1;
}

static Status remove_file(const char *path) {
    return unlink(path) == 0 || errno == ENOENT ? STATUS_OK : file_fail("remove", path);
}

/* ---- The lock ---- */

/* As on Lustre mounted without `flock`, or NFS with no lock service. */
static bool has_no_locks(int error) {
    enum { KERNEL_ENOTSUPP = 524 }; /* internal to Linux, but some drivers return it */
    return error == ENOSYS || error == ENOLCK || error == EOPNOTSUPP || error == KERNEL_ENOTSUPP;
}

/* The lock is on the metrics, which no save renames over, and it ends with the process. */
static Status lock(Folder *folder) {
    TRY(file_may_write(folder->metrics_path, true));
    FILE *metrics = fopen(folder->metrics_path, "ae");
    if (!metrics) return file_fail("write in", folder->home);
    struct stat info;
    const bool locked = flock(fileno(metrics), LOCK_EX | LOCK_NB) == 0;
    folder->cannot_lock = !locked && has_no_locks(errno);
    /* The last holder may have removed or replaced the file between the open and the lock. */
    if (folder->cannot_lock ||
        (locked && fstat(fileno(metrics), &info) == 0 && info.st_nlink > 0)) {
        folder->metrics = metrics;
        folder->generation = fork_generation();
        return STATUS_OK;
    }
    const Status status = locked || errno == EWOULDBLOCK
                              ? fail(STATUS_IO, "another run is writing to %s", folder->path)
                              : file_fail("lock", folder->metrics_path);
    fclose(metrics);
    return status;
}

/* Closing alone would leave the lock with any child that was forked while it was held. */
static void unlock(FILE **metrics) {
    flock(fileno(*metrics), LOCK_UN);
    fclose(*metrics);
    *metrics = NULL;
}

/* Removes what a kill left of a save. The lock shows that nothing is writing these now. */
static void remove_temporaries(const char *folder) {
    static const char *const stems[] = {
        MODEL_FILE FILE_TEMPORARY_MARK, CHECKPOINT_FILE FILE_TEMPORARY_MARK,
        REPORT_FILE FILE_TEMPORARY_MARK, START_FILE FILE_TEMPORARY_MARK,
        OUT_OF_FOLD_FILE FILE_TEMPORARY_MARK};
    DIR *listing = opendir(folder);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing));)
        for (size_t i = 0; i < sizeof stems / sizeof *stems; i++)
            if (!strncmp(entry->d_name, stems[i], strlen(stems[i])))
                unlinkat(dirfd(listing), entry->d_name, 0);
    closedir(listing);
}

/* ---- Pending runs ---- */

static Status move_up(const char *path, const char *name) {
    char pending[PATH_MAX], from[PATH_MAX], to[PATH_MAX];
    TRY(folder_path(pending, path, PENDING_FOLDER));
    TRY(folder_path(from, pending, name));
    TRY(folder_path(to, path, name));
    struct stat old;
    const int file = stat(to, &old) == 0 ? open(from, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        file_copy_permissions(file, &old);
        close(file);
    }
    return rename(from, to) == 0 || errno == ENOENT ? STATUS_OK : file_fail("replace", to);
}

/* A run that ended before it had stored its settings may have left a little in it. */
static void remove_unused_subfolder(const Folder *folder) {
    char pending[PATH_MAX], metrics[PATH_MAX];
    if (holds_pending_run(folder->path) || folder_path(pending, folder->path, PENDING_FOLDER) ||
        folder_path(metrics, pending, METRICS_FILE))
        return;
    remove_temporaries(pending);
    unlink(metrics);
    rmdir(pending);
}

/* The model goes last. If this is killed, the model in the subfolder shows the next run that opens
 * the folder that the move is still to be finished. `folder` names the files above. */
static Status replace_earlier_run(const Folder *folder) {
    static const char *const names[] = {REPORT_FILE, CHECKPOINT_FILE, METRICS_FILE, MODEL_FILE};
    TRY(remove_file(folder->report));
    TRY(remove_file(folder->out_of_fold));
    TRY(remove_file(folder->start));
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) TRY(move_up(folder->path, names[i]));
    remove_unused_subfolder(folder);
    return STATUS_OK;
}

Status folder_publish(Folder *folder) {
    if (!folder->earlier_metrics) return STATUS_OK;
    TRY(name_files(folder, false));
    const Status status = replace_earlier_run(folder);
    unlock(&folder->earlier_metrics);
    return status;
}

/* Whoever may not read the earlier run's weights is kept from the pending run's too. */
static mode_t pending_mode(const Folder *folder) {
    struct stat info;
    if (stat(folder->model, &info) != 0 && stat(folder->checkpoint, &info) != 0) return ACCESSPERMS;
    return S_IRWXU | (info.st_mode & S_IRGRP ? S_IRWXG : 0) |
           (info.st_mode & S_IROTH ? S_IRWXO : 0);
}

static Status become_pending(Folder *folder) {
    const mode_t mode = pending_mode(folder);
    folder->earlier_metrics = folder->metrics;
    folder->metrics = NULL;
    TRY(name_files(folder, true));
    if (mkdir(folder->home, mode) != 0 && errno != EEXIST) return file_fail("create", folder->home);
    TRY(lock(folder));
    remove_temporaries(folder->home);
    return STATUS_OK;
}

void folder_describe_pending(const Folder *folder, Text *notes) {
    if (folder->earlier_metrics)
        text_add(notes, "%s keeps the earlier run until this one has finished; this one is in %s\n",
                 folder->path, folder->home);
}

void folder_warn_of_pending(const char *path, Text *notes) {
    if (holds_pending_run(path))
        text_add(notes,
                 "using the earlier run in %s: the one that is to replace it, in %s/" PENDING_FOLDER
                 ", has not finished\n",
                 path, path);
}

/* ---- Opening and closing ---- */

static Status lock_and_tidy(Folder *folder) {
    TRY(lock(folder));
    remove_temporaries(folder->home);
    remove_unused_subfolder(folder);
    if (!holds(folder->path, PENDING_FOLDER "/" MODEL_FILE)) return STATUS_OK;
    TRY(replace_earlier_run(folder));
    unlock(&folder->metrics); /* that file has just been replaced */
    return lock(folder);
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
    const char *path = folder->path;
    if (!overwrite &&
        (holds(path, CHECKPOINT_FILE) || holds(path, PENDING_FOLDER "/" CHECKPOINT_FILE)))
        return fail(STATUS_IO,
                    "%s holds a run: go on with --resume %s, replace it with"
                    " --overwrite, or choose another --out",
                    path, path);
    TRY(file_may_write(folder->model, overwrite));
    TRY(file_may_write(folder->checkpoint, overwrite));
    TRY(file_may_write(folder->report, overwrite));
    TRY(file_may_write(folder->out_of_fold, overwrite));
    return length_of(folder->metrics) ? file_may_write(folder->metrics_path, overwrite) : STATUS_OK;
}

static bool holds_a_run(const Folder *folder) {
    const char *path = folder->path;
    return holds(path, MODEL_FILE) || holds(path, CHECKPOINT_FILE) || holds(path, REPORT_FILE) ||
           holds(path, OUT_OF_FOLD_FILE) || length_of(folder->metrics) || holds_pending_run(path);
}

static Status write_json(FILE *stream, const void *json) {
    if (json_dumpf(json, stream, JSON_INDENT(1)) == 0 || ferror(stream)) return STATUS_OK;
    return fail(STATUS_MEMORY, "out of memory for the settings");
}

Status folder_create(Folder *folder, const char *path, bool overwrite, const json_t *settings) {
    folder->path = path;
    TRY(name_files(folder, false));
    TRY(make_folders(folder));
    TRY(lock_and_tidy(folder));
    TRY(check_replaceable(folder, overwrite));
    if (holds_a_run(folder)) TRY(become_pending(folder));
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
    folder->path = path;
    const Status status = name_files(folder, holds_pending_run(path));
    folder->path = NULL;
    TRY(status);
    return read_start(folder, start);
}

Status folder_reopen(Folder *folder, const char *path, json_t **start) {
    folder->path = path;
    TRY(name_files(folder, false));
    if (!holds_pending_run(path) && !holds(path, START_FILE) && !holds(path, CHECKPOINT_FILE))
        return fail(STATUS_IO, "%s holds no run to resume: %m", path);
    TRY(lock_and_tidy(folder));
    if (holds_pending_run(path)) TRY(become_pending(folder));
    return read_start(folder, start);
}

Status folder_begin(Folder *folder, int64_t metrics_bytes) {
    /* Shorter means that someone cut or removed the file; the run can go on without those lines. */
    if (length_of(folder->metrics) > metrics_bytes &&
        ftruncate(fileno(folder->metrics), metrics_bytes) != 0)
        return file_fail("write", folder->metrics_path);
    TRY(remove_file(folder->report)); /* only a finished run has one */
    TRY(remove_file(folder->start));
    folder->made = folder->wrote_start = false;
    return STATUS_OK;
}

Status folder_flush(Folder *folder, int64_t *bytes) {
    if (!folder->metrics) return STATUS_OK;
    if (fflush(folder->metrics) != 0 || ferror(folder->metrics) ||
        (bytes &&
         (fsync(fileno(folder->metrics)) != 0 || (*bytes = length_of(folder->metrics)) < 0)))
        return file_fail("write", folder->metrics_path);
    return STATUS_OK;
}

/* An empty file was there only to carry the lock. */
static void close_metrics(FILE **metrics, const char *home) {
    if (!*metrics) return;
    char path[PATH_MAX];
    fflush(*metrics);
    if (length_of(*metrics) == 0 && !folder_path(path, home, METRICS_FILE)) unlink(path);
    unlock(metrics);
}

void folder_close(Folder *folder) {
    if (folder->metrics && folder->generation != fork_generation()) {
        /* The files and the lock are still the parent's. */
        fclose(folder->metrics);
        if (folder->earlier_metrics) fclose(folder->earlier_metrics);
        return;
    }
    if (folder->wrote_start) unlink(folder->start);
    close_metrics(&folder->metrics, folder->home);
    if (folder->earlier_metrics) remove_unused_subfolder(folder);
    close_metrics(&folder->earlier_metrics, folder->path);
    if (folder->made) rmdir(folder->path);
}
