#include "model/file/safetensors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/floats.h"
#include "base/grow.h"
#include "model/net.h"

#define refuse(file, format, ...) fail(STATUS_DATA, "%s: " format, (file)->path, ##__VA_ARGS__)

static Status map_file(TensorFile *file) {
    const int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return file_fail("open", file->path);
    struct stat info;
    Status status = fstat(fd, &info) == 0 ? STATUS_OK : file_fail("read", file->path);
    if (!status && !S_ISREG(info.st_mode)) status = refuse(file, "not a plain file");
    if (!status && info.st_size > 0) {
        void *bytes = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
        if (bytes == MAP_FAILED) status = file_fail("read", file->path);
        if (!status) file->bytes = file->mapping = bytes;
        file->size = (size_t)info.st_size;
    }
    close(fd);
    return status;
}

typedef struct {
    json_int_t begin, end;
} ByteRange;

static bool read_range(json_t *entry, ByteRange *range) {
    return !json_unpack(entry, "{s:[I, I!]}", "data_offsets", &range->begin, &range->end) &&
           range->begin >= 0 && range->end >= range->begin;
}

static int by_place(const void *left, const void *right) {
    const ByteRange *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static Status check_ranges(const TensorFile *file, ByteRange *ranges) {
    size_t count = 0;
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(file->header, name, entry) {
        if (entry != file->metadata && !read_range(entry, &ranges[count++]))
            return refuse(file, "tensor %s has no valid data_offsets", name);
    }
    qsort(ranges, count, sizeof *ranges, by_place);
    json_int_t end = 0;
    for (size_t i = 0; i < count; end = ranges[i++].end)
        if (ranges[i].begin != end) return refuse(file, "its tensors overlap or leave a gap");
    const size_t held = file->size - file->data_start;
    if ((size_t)end != held)
        return refuse(file, "%s: its header claims %lld bytes of tensors, and it holds %zu",
                      (size_t)end > held ? "truncated" : "damaged", end, held);
    return STATUS_OK;
}

static Status read_header(TensorFile *file) {
    if (file->size < 10) return refuse(file, "too short for a safetensors file");
    uint64_t length = 0;
    memcpy(&length, file->bytes, sizeof length);
    if (file->bytes[sizeof length] != '{' || length > MAX_HEADER_BYTES)
        return refuse(file, "damaged, or not a safetensors file");
    if (length > file->size - sizeof length) return refuse(file, "truncated within its header");
    file->data_start = sizeof length + length;

    json_error_t error;
    file->header = json_loadb((const char *)file->bytes + sizeof length, length,
                              JSON_REJECT_DUPLICATES, &error);
    if (!file->header) return refuse(file, "its header is damaged: %s", error.text);
    file->metadata = json_object_get(file->header, "__metadata__");
    ByteRange *ranges = NULL;
    TRY(NEW(ranges, json_object_size(file->header)));
    const Status status = check_ranges(file, ranges);
    free(ranges);
    return status;
}

Status tensors_open(TensorFile *file, const char *path) {
    *file = (TensorFile){.path = path};
    TRY(map_file(file));
    return read_header(file);
}

Status tensors_open_bytes(TensorFile *file, const char *name, const void *bytes, size_t size) {
    *file = (TensorFile){.path = name, .bytes = bytes, .size = size};
    return read_header(file);
}

void tensors_close(TensorFile *file) {
    if (file->mapping) munmap(file->mapping, file->size);
    json_decref(file->header);
    *file = (TensorFile){0};
}

const char *tensors_text(const TensorFile *file, const char *key) {
    return json_string_value(json_object_get(file->metadata, key));
}

Status tensors_json(const TensorFile *file, const char *key, json_t **value) {
    const char *text = tensors_text(file, key);
    *value = text ? json_loads(text, JSON_REJECT_DUPLICATES, NULL) : NULL;
    return *value ? STATUS_OK : refuse(file, "its %s is missing or damaged", key);
}

static bool checksum_matches(const TensorFile *file) {
    const size_t rest = CHECKSUM_AT + CHECKSUM_DIGITS;
    if (file->size < rest) return false;
    uLong crc = crc32_z(0, file->bytes, CHECKSUM_AT);
    crc = crc32_z(crc, (const Bytef *)"00000000", CHECKSUM_DIGITS);
    crc = crc32_z(crc, file->bytes + rest, file->size - rest);
    char digits[CHECKSUM_DIGITS + 1];
    snprintf(digits, sizeof digits, "%08x", (unsigned)crc);
    return !memcmp(digits, file->bytes + CHECKSUM_AT, CHECKSUM_DIGITS);
}

Status tensors_check(const TensorFile *file, const Format *format) {
    const char *text = tensors_text(file, format->name);
    char *end = NULL;
    const long version = text ? strtol(text, &end, 10) : 0;
    if (version < 1 || *end) return refuse(file, "damaged, or not an %s file", format->name);
    if (version > format->version)
        return refuse(file, "its format is version %ld, and this mlpc reads up to %d: upgrade mlpc",
                      version, format->version);
    if (format->checksum && !checksum_matches(file))
        return refuse(file, "damaged: its checksum does not match");
    return STATUS_OK;
}

typedef enum { DTYPE_F32, DTYPE_F64, DTYPE_F16, DTYPE_BF16, DTYPES } Dtype;
static const struct {
    const char *name;
    int bytes;
} dtypes[DTYPES] = {{"F32", 4}, {"F64", 8}, {"F16", 2}, {"BF16", 2}};

typedef struct {
    char name[TENSOR_NAME_BYTES];
    Dtype dtype;
    int rows, columns; /* a bias is one row */
    const uint8_t *bytes;
} Tensor;

static Status find_tensor(const TensorFile *file, Tensor *tensor, const char *prefix, int layer,
                          bool bias) {
    const char *name = tensor->name;
    snprintf(tensor->name, sizeof tensor->name, "%s%s%d.%s", prefix, file->stem,
             file->numbers[layer], bias ? "bias" : "weight");
    json_t *entry = json_object_get(file->header, name);
    if (!entry) return refuse(file, "it has no tensor %s", name);

    const char *dtype = "";
    json_int_t rows = 1, columns = 0;
    ByteRange range;
    if (!read_range(entry, &range) ||
        (bias ? json_unpack(entry, "{s:s, s:[I!]}", "dtype", &dtype, "shape", &columns)
              : json_unpack(entry, "{s:s, s:[I, I!]}", "dtype", &dtype, "shape", &rows, &columns)))
        return refuse(file, "%s is not a linear layer's tensor", name);
    if (rows < 1 || rows > MAX_WIDTH || columns < 1 || columns > MAX_WIDTH)
        return refuse(file, "%s is %lld by %lld, and a layer is 1 to %d wide", name, rows, columns,
                      MAX_WIDTH);
    int type = 0;
    while (type < DTYPES && strcmp(dtype, dtypes[type].name) != 0) type++;
    if (type == DTYPES) return refuse(file, "%s is %s, not F32, F64, F16 or BF16", name, dtype);
    if (rows * columns * dtypes[type].bytes != range.end - range.begin)
        return refuse(file, "the shape of %s does not match its bytes", name);
    tensor->dtype = (Dtype)type;
    tensor->rows = (int)rows;
    tensor->columns = (int)columns;
    tensor->bytes = file->bytes + file->data_start + range.begin;
    return STATUS_OK;
}

/* Splits "<stem><number>.weight". Returns the stem's length, or -1 for any other name. */
static int split_weight_name(const char *name, int *number) {
    const char *dot = strrchr(name, '.');
    if (!dot || strcmp(dot, ".weight") != 0) return -1;
    const char *digits = dot;
    while (digits > name && dot - digits < 9 && digits[-1] >= '0' && digits[-1] <= '9') digits--;
    *number = (int)strtol(digits, NULL, 10);
    return digits < dot ? (int)(digits - name) : -1;
}

/* Layers are ordered by their numbers: a header's own order means nothing. */
static Status find_layers(TensorFile *file, int *layers) {
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(file->header, name, entry) {
        int number = 0;
        const int stem = split_weight_name(name, &number);
        if (stem < 0 || stem >= (int)sizeof file->stem) continue;
        if (*layers == MAX_LAYERS) return refuse(file, "it has over %d layers", MAX_LAYERS);
        if (*layers == 0) snprintf(file->stem, sizeof file->stem, "%.*s", stem, name);
        int at = (*layers)++;
        for (; at > 0 && file->numbers[at - 1] > number; at--)
            file->numbers[at] = file->numbers[at - 1];
        file->numbers[at] = number;
        if (at > 0 && file->numbers[at - 1] == number)
            return refuse(file, "it has two layers numbered %d", number);
    }
    if (*layers == 0) return refuse(file, "it has no numbered layers, such as 0.weight");
    return STATUS_OK;
}

/* A group has our own numbering, so this need not go through a file's many names. */
static int count_layers(TensorFile *file, const char *prefix) {
    *file->stem = 0;
    for (int l = 0; l < MAX_LAYERS; l++) file->numbers[l] = 2 * l;
    int layers = 1;
    for (; layers < MAX_LAYERS; layers++) {
        char name[TENSOR_NAME_BYTES];
        snprintf(name, sizeof name, "%s%d.weight", prefix, file->numbers[layers]);
        if (!json_object_get(file->header, name)) break;
    }
    return layers;
}

size_t tensors_count(const TensorFile *file) {
    return json_object_size(file->header) - (file->metadata != NULL);
}

Status tensors_net(TensorFile *file, Net *net, Activation activation, const char *prefix) {
    int layers = 0, widths[MAX_LAYERS + 1] = {0};
    if (prefix) layers = count_layers(file, prefix);
    if (!prefix) TRY(find_layers(file, &layers));
    for (int l = 0; l < layers; l++) {
        Tensor weight, bias;
        TRY(find_tensor(file, &weight, prefix ? prefix : "", l, false));
        TRY(find_tensor(file, &bias, prefix ? prefix : "", l, true));
        if (l > 0 && weight.columns != widths[l])
            return refuse(file, "%s takes %d inputs, and the layer before it gives %d", weight.name,
                          weight.columns, widths[l]);
        widths[l] = weight.columns;
        widths[l + 1] = weight.rows;
    }
    if (!prefix && tensors_count(file) != 2 * (size_t)layers)
        return refuse(file, "it holds tensors besides the weights and biases of %d numbered layers",
                      layers);
    return net_layout(net, widths, layers, activation) ? refuse(file, "%s", error_message())
                                                       : STATUS_OK;
}

static float read_value(const uint8_t *bytes, Dtype dtype) {
    union {
        uint16_t half;
        uint32_t bits;
        float single;
        double wide;
    } value = {0};
    if (dtype == DTYPE_F64) {
        memcpy(&value, bytes, sizeof value.wide);
        return (float)value.wide;
    }
    memcpy(&value, bytes, sizeof value.half);
    if (dtype == DTYPE_F16) return half_value(value.half);
    value.bits = (uint32_t)value.half << 16;
    return value.single;
}

static Status read_tensor(const TensorFile *file, const Tensor *tensor, int rows, int columns,
                          float *values, size_t stride) {
    if (tensor->rows != rows || tensor->columns != columns)
        return refuse(file, "%s has the wrong shape", tensor->name);
    const size_t size = (size_t)dtypes[tensor->dtype].bytes;
    for (size_t r = 0; r < (size_t)rows; r++) {
        const uint8_t *from = tensor->bytes + r * columns * size;
        float *to = values + r * stride;
        if (tensor->dtype == DTYPE_F32)
            memcpy(to, from, columns * size);
        else
            for (int c = 0; c < columns; c++) to[c] = read_value(from + c * size, tensor->dtype);
        if (!all_finite(to, (size_t)columns))
            return refuse(file, "%s holds a value that is not finite", tensor->name);
    }
    return STATUS_OK;
}

Status tensors_read(const TensorFile *file, const Net *net, const char *prefix, float *values) {
    for (int l = 0; l < net->layers; l++) {
        const Layer *layer = &net->layer[l];
        Tensor weight, bias;
        TRY(find_tensor(file, &weight, prefix, l, false));
        TRY(find_tensor(file, &bias, prefix, l, true));
        TRY(read_tensor(file, &weight, layer->out, layer->in, values + layer->weight,
                        (size_t)layer->in_pad));
        TRY(read_tensor(file, &bias, 1, layer->out, values + layer->bias, 0));
    }
    return STATUS_OK;
}
