#include "model/file/safetensors.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/file.h"
#include "base/text.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "values are stored as they are in memory");

typedef struct {
    const Format *format;
    const char *header;
    const TensorGroup *groups;
    int group_count;
} Contents;

/* Takes `shape`. False when memory ran out. */
static bool add_tensor(json_t *header, const char *prefix, int layer, const char *part,
                       json_t *shape, json_int_t values, json_int_t *offset) {
    char name[TENSOR_NAME_BYTES];
    snprintf(name, sizeof name, "%s%d.%s", prefix, 2 * layer, part);
    const json_int_t begin = *offset;
    *offset += values * (json_int_t)sizeof(float);
    return !json_object_set_new(header, name,
                                json_pack("{s:s, s:o, s:[I, I]}", "dtype", "F32", "shape", shape,
                                          "data_offsets", begin, *offset));
}

static bool add_strings(json_t *strings, json_t *metadata) {
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(metadata, key, value) {
        char *text = json_is_string(value) ? NULL : json_dumps(value, JSON_COMPACT);
        const int failed =
            json_object_set_new(strings, key, json_string(text ? text : json_string_value(value)));
        free(text);
        if (failed) return false;
    }
    return true;
}

/* NULL when memory ran out. Jansson keeps keys in order, which puts the checksum first. */
static char *header_text(const Contents *contents, json_t *metadata) {
    const Format *format = contents->format;
    json_t *header =
        json_pack("{s:{s:s*, s:s}}", "__metadata__", "crc32", format->checksum ? "00000000" : NULL,
                  format->name, number_text(format->version).chars);
    bool whole =
        header && metadata && add_strings(json_object_get(header, "__metadata__"), metadata);
    json_int_t offset = 0;
    for (int g = 0; g < contents->group_count; g++)
        for (int l = 0; whole && l < contents->groups[g].net->layers; l++) {
            const char *prefix = contents->groups[g].prefix;
            const Layer *layer = &contents->groups[g].net->layer[l];
            const json_int_t in = layer->in, out = layer->out;
            whole = add_tensor(header, prefix, l, "weight", json_pack("[I, I]", out, in), out * in,
                               &offset) &&
                    add_tensor(header, prefix, l, "bias", json_pack("[I]", out), out, &offset);
        }
    char *text = whole ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

typedef struct {
    FILE *stream;
    bool summed;
    uLong crc;
} Writer;

static void put(Writer *writer, const void *bytes, size_t size) {
    if (writer->summed) writer->crc = crc32_z(writer->crc, bytes, size);
    fwrite(bytes, 1, size, writer->stream);
}

static Status write_contents(FILE *stream, const void *context) {
    const Contents *contents = context;
    Writer writer = {stream, contents->format->checksum, 0};
    const size_t length = strlen(contents->header);
    const uint64_t padded = (length + 7) / 8 * 8;
    put(&writer, &padded, sizeof padded);
    put(&writer, contents->header, length);
    put(&writer, "       ", padded - length);
    for (int g = 0; g < contents->group_count; g++)
        for (int l = 0; l < contents->groups[g].net->layers; l++) {
            const Layer *layer = &contents->groups[g].net->layer[l];
            const float *values = contents->groups[g].values;
            for (size_t unit = 0; unit < (size_t)layer->out; unit++)
                put(&writer, values + layer->weight + unit * layer->in_pad,
                    layer->in * sizeof(float));
            put(&writer, values + layer->bias, layer->out * sizeof(float));
        }
    /* A seek fails only if the flush before it does, and that sets the stream's error flag. */
    if (writer.summed && fseek(stream, CHECKSUM_AT, SEEK_SET) == 0)
        fprintf(stream, "%08lx", writer.crc);
    return STATUS_OK;
}

static Status deliver(const Destination *to, const Contents *contents) {
    if (strlen(contents->header) > MAX_HEADER_BYTES)
        return fail(STATUS_DATA,
                    "%s: the column names and encoding pass 100 MB, the format's limit", to->path);
    return to->stream ? write_contents(to->stream, contents)
                      : file_write(to->path, to->overwrite, write_contents, contents);
}

Status tensors_write(const Destination *to, const Format *format, json_t *metadata,
                     const TensorGroup *groups, int group_count) {
    Contents contents = {format, NULL, groups, group_count};
    char *header = header_text(&contents, metadata);
    if (!header) return fail(STATUS_MEMORY, "out of memory for the header of %s", to->path);
    contents.header = header;
    const Status status = deliver(to, &contents);
    free(header);
    return status;
}
