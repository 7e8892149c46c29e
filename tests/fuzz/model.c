/* Model and checkpoint files with their metadata. The fixtures are the seeds. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "tests/fuzz/fuzz.h"
#include "train/checkpoint.h"
#include "train/settings/settings.h"

/* Mends the header's length and the checksum, or hardly a mutation would get past them. */
static void mend(char *bytes, size_t size) {
    if (size < CHECKSUM_AT + CHECKSUM_DIGITS || bytes[7]) return;
    json_error_t end;
    json_decref(json_loadb(bytes + 8, size - 8, JSON_DISABLE_EOF_CHECK, &end));
    uint64_t length = (uint64_t)end.position;
    while (8 + length < size && bytes[8 + length] == ' ') length++;
    memcpy(bytes, &length, sizeof length);
    if (!memmem(bytes, CHECKSUM_AT, "crc32", 5)) return;
    memset(bytes + CHECKSUM_AT, '0', CHECKSUM_DIGITS);
    char digits[32];
    snprintf(digits, sizeof digits, "%08lx", crc32_z(0, (Bytef *)bytes, size));
    memcpy(bytes + CHECKSUM_AT, digits, CHECKSUM_DIGITS);
}

static void discard(const char *lines, void *context) { (void)lines, (void)context; }

static void use_model(const char *path, Settings *settings) {
    mlpc_model *model = NULL;
    if (mlpc_model_load(&model, path, settings)) return;
    const mlpc_shape shape = mlpc_model_shape(model);
    float *x = calloc(2 * (size_t)shape.inputs + (size_t)shape.outputs, sizeof *x);
    float *dx = x + shape.inputs, *y = dx + shape.inputs;
    if (x && (mlpc_predict(model, y, x, 1) || mlpc_input_gradient(model, dx, x, y, 1) ||
              mlpc_model_describe(model, discard, NULL)))
        require("a model that loads predicts");
    free(x);
    mlpc_model_free(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Text file = {0};
    add_bytes(&file, bytes, size);
    mend(file.chars, size);
    const int fd = memfd_create("model", 0);
    Settings *bare = NULL, *resumed = NULL;
    if (write(fd, file.chars, size) != (ssize_t)size || mlpc_settings_new(&resumed) ||
        mlpc_settings_new(&bare) || mlpc_set(bare, "activation", "gelu"))
        require("the harness can start");
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    use_model(path, bare);
    Checkpoint checkpoint;
    if (!checkpoint_load(&checkpoint, path) && !settings_restore(resumed, checkpoint.settings))
        require(settings_fill(resumed) ? "restored settings take their defaults" : NULL);
    checkpoint_free(&checkpoint);
    mlpc_settings_free(bare);
    mlpc_settings_free(resumed);
    close(fd);
    text_free(&file);
    return 0;
}
