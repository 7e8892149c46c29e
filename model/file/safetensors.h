/* A net's tensors in a safetensors file:
 *
 *     | header size, u64 | header, a JSON object | the tensors, back to back |
 *
 * The header gives each tensor's dtype, shape and data_offsets, and has strings in __metadata__.
 * Layer l is "<2l>.weight" [out, in] and "<2l>.bias" [out], as in PyTorch's nn.Sequential. */
#ifndef MLPC_MODEL_FILE_SAFETENSORS_H
#define MLPC_MODEL_FILE_SAFETENSORS_H

#include <jansson.h>

#include "kernels/backend.h"

enum {
    MAX_HEADER_BYTES = 100000000,
    TENSOR_NAME_BYTES = 128,
    /* Eight hex digits here are the CRC-32 of the whole file, with zeros in their own place. */
    CHECKSUM_AT = 8 + sizeof "{\"__metadata__\":{\"crc32\":\"" - 1,
    CHECKSUM_DIGITS = 8,
};

/* What a file of ours says that it is. */
typedef struct {
    const char *name; /* the metadata key that holds the version */
    int version;
    bool checksum;
} Format;

/* One flat array, stored with `prefix` before each tensor's name. */
typedef struct {
    const char *prefix;
    const Net *net;
    const float *values; /* [net.size] */
} TensorGroup;

/* A file, which is written whole or not at all, or else a stream. */
typedef struct {
    const char *path; /* for a stream, its name in messages */
    bool overwrite;
    FILE *stream;
} Destination;

/* Each member of `metadata` is stored as it is if it is a string, and else as its JSON text.
 * NULL means that memory ran out while making it. */
Status tensors_write(const Destination *to, const Format *format, json_t *metadata,
                     const TensorGroup *groups, int group_count);

static inline Status tensors_save(const char *path, bool overwrite, const Format *format,
                                  json_t *metadata, const TensorGroup *groups, int group_count) {
    return tensors_write(&(Destination){path, overwrite, NULL}, format, metadata, groups,
                         group_count);
}

typedef struct {
    const char *path; /* borrowed */
    const uint8_t *bytes;
    void *mapping; /* of the file, unless the bytes are borrowed */
    size_t size, data_start;
    json_t *header, *metadata;
    char stem[64];           /* what precedes the layers' numbers: "", "net." or "fc" */
    int numbers[MAX_LAYERS]; /* 0, 2, 4 in our files */
} TensorFile;

/* Checks that the tensors cover the file exactly. Close the file even if this fails. */
Status tensors_open(TensorFile *file, const char *path);
/* The same, from bytes that must outlive it. `name` is for messages. */
Status tensors_open_bytes(TensorFile *file, const char *name, const void *bytes, size_t size);
void tensors_close(TensorFile *file);

/* A metadata string, or NULL. */
const char *tensors_text(const TensorFile *file, const char *key);
/* A metadata string, parsed. The caller owns the value. */
Status tensors_json(const TensorFile *file, const char *key, json_t **value);

/* Refuses another format, a newer version and a wrong checksum. */
Status tensors_check(const TensorFile *file, const Format *format);

/* Finds the net that the tensors of one group form. A NULL `prefix` stands for the whole file,
 * whatever its names. Any other tensor is then refused, since the net would compute something else.
 */
Status tensors_net(TensorFile *file, Net *net, Activation activation, const char *prefix);

/* How many tensors the file holds. */
size_t tensors_count(const TensorFile *file);

/* After tensors_net. Leaves the padding of `values` alone, and refuses what is not finite. */
Status tensors_read(const TensorFile *file, const Net *net, const char *prefix, float *values);

#endif
