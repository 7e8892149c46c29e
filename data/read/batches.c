#include "data/read/batches.h"

#include "base/grow.h"

static Status stream_failed(const Batches *batches, int code) {
    const char *message = batches->stream->get_last_error(batches->stream);
    return fail(STATUS_DATA, "%s: the stream failed: %s", batches->name,
                message ? message : strerror(code));
}

Status batches_open(Batches *batches, ArrowArrayStream *stream, const char *name) {
    *batches = (Batches){.name = name, .stream = stream};
    if (!stream->release) return fail(STATUS_USAGE, "%s: the stream was released", name);
    ArrowSchema schema;
    const int code = stream->get_schema(stream, &schema);
    if (code) return stream_failed(batches, code);
    batches->schema = schema;
    if (strcmp(schema.format, "+s") == 0 && schema.n_children > 0 &&
        schema.n_children <= MAX_COLUMNS)
        return STATUS_OK;
    return fail(STATUS_USAGE, "%s must be record batches of 1 to %d columns", name, MAX_COLUMNS);
}

void batches_close(Batches *batches) {
    for (size_t i = 0; i < batches->count; i++) batches->held[i].release(&batches->held[i]);
    if (batches->schema.release) batches->schema.release(&batches->schema);
    free(batches->held);
}

static Status hold_next(Batches *batches) {
    TRY(GROW(batches->held, batches->room, batches->count + 1));
    ArrowArray *batch = &batches->held[batches->count];
    const int code = batches->stream->get_next(batches->stream, batch);
    if (code) return stream_failed(batches, code);
    batches->ended = !batch->release;
    if (batches->ended) return STATUS_OK;
    batches->count++;
    if (batch->length < 0 || batch->offset < 0 || batch->n_children != batches->schema.n_children)
        return fail(STATUS_DATA, "%s: a batch does not fit its schema", batches->name);
    if (batch->null_count != 0 && batch->n_buffers > 0 && batch->buffers[0])
        return fail(STATUS_DATA, "%s: cells may be null, but whole rows may not", batches->name);
    if (batch->length > MAX_ROWS - batches->end)
        return fail(STATUS_DATA, "%s: more than %d rows", batches->name, MAX_ROWS);
    batches->end += batch->length;
    return STATUS_OK;
}

Status batches_hold(Batches *batches, int64_t first, int64_t rows) {
    size_t kept = 0;
    for (size_t i = 0; i < batches->count; i++) {
        ArrowArray *batch = &batches->held[i];
        if (kept || batches->first + batch->length > first) {
            batches->held[kept++] = *batch;
            continue;
        }
        batches->first += batch->length;
        batch->release(batch);
    }
    batches->count = kept;
    while (!batches->ended && batches->end < first + rows) TRY(hold_next(batches));
    return STATUS_OK;
}
