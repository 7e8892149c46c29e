#include "model/file/export_files.h"

#include <limits.h>
#include <string.h>

#include "base/file.h"
#include "model/file/export.h"

static Status write_text(FILE *stream, const void *text) {
    fputs(((const Text *)text)->chars, stream);
    return STATUS_OK;
}

static Status export_to(Text *source, Text *header, const Ensemble *ensemble, const Blend *blend,
                        const char *path, bool overwrite) {
    TRY(export_c(source, header, path, ensemble, blend));
    TRY(file_may_write(path, overwrite));
    char header_path[PATH_MAX];
    snprintf(header_path, sizeof header_path, "%.*sh", (int)strlen(path) - 1, path);
    TRY(file_may_write(header_path, overwrite));
    TRY(file_write(path, overwrite, write_text, source));
    return file_write(header_path, overwrite, write_text, header);
}

Status export_files(const Ensemble *ensemble, const Blend *blend, const char *path,
                    bool overwrite) {
    Text source = {0}, header = {0};
    const Status status = export_to(&source, &header, ensemble, blend, path, overwrite);
    text_free(&source);
    text_free(&header);
    return status;
}
