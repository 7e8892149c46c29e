#include "train/metrics.h"

#include "base/file.h"
#include "base/grow.h"

Status records_add(Records *records, Record record) {
    TRY(GROW(records->record, records->capacity, records->count + 1));
    records->record[records->count++] = record;
    return STATUS_OK;
}

Status records_move(Records *to, Records *from) {
    for (size_t i = 0; i < from->count; i++) TRY(records_add(to, from->record[i]));
    from->count = 0;
    return STATUS_OK;
}

/* JSON has no NaN or infinity. */
static json_t *finite_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

mlpc_record metrics_describe(const Record *record, const Member *members) {
    const Member *member = &members[record->member];
    const Optim optim = member_optim(member, false);
    const bool step = record->split == SPLIT_TRAIN,
               classify = member_training(member)->encoding->task == TASK_CLASSIFY;
    return (mlpc_record){.member = record->member,
                         .validation = !step,
                         .step = record->step,
                         .loss = step ? record->loss : unbounded(record->loss),
                         .grad_norm = step ? record->other : NAN,
                         .lr = step ? optim_rate(&optim, record->step) : NAN,
                         .accuracy = !step && classify ? record->other : NAN};
}

static json_t *line_of(mlpc_record record, const Member *member, json_t *number) {
    const json_int_t step = record.step, epoch = (step - 1) / member->at.steps_per_epoch + 1;
    if (!record.validation)
        return json_pack("{s:o*, s:I, s:o, s:o, s:f}", "member", number, "step", step, "loss",
                         finite_or_null(record.loss), "grad_norm", finite_or_null(record.grad_norm),
                         "lr", record.lr);
    const Encoding *encoding = member_training(member)->encoding;
    const bool classify = encoding->task == TASK_CLASSIFY;
    /* The loss mixes the targets' scales, so only a lone target's own units can be recovered. */
    json_t *score = classify ? json_real(record.accuracy)
                    : encoding->targets == 1 && encoding->loss == LOSS_MSE
                        ? finite_or_null(sqrt(record.loss) / encoding->target->code.scale)
                        : NULL;
    return json_pack("{s:o*, s:I, s:I, s:o, s:o*}", "member", number, "step", step, "epoch", epoch,
                     "val_loss", finite_or_null(record.loss),
                     classify ? "val_accuracy" : "val_rmse", score);
}

/* Takes the line. */
static Status write_line(Folder *folder, json_t *line) {
    const int failed = json_dumpf(line, folder->metrics, JSON_REAL_PRECISION(9));
    json_decref(line);
    const bool written = !failed && fputc('\n', folder->metrics) != EOF;
    return written ? STATUS_OK : file_fail("write", folder->metrics_path);
}

Status metrics_write(Folder *folder, const Records *records, const Member *members, int count) {
    const size_t lines = folder->metrics ? records->count : 0;
    for (size_t i = 0; i < lines; i++) {
        const mlpc_record record = metrics_describe(&records->record[i], members);
        json_t *number = count > 1 ? json_integer(record.member) : NULL;
        TRY(write_line(folder, line_of(record, &members[record.member], number)));
    }
    return folder_flush(folder, NULL);
}

/* Lines with no member are left over from an earlier try at this. */
static Status read_lines_of(json_t *kept, const char *path, int member) {
    FILE *file = fopen(path, "re");
    if (!file) return STATUS_OK; /* the run can go on without them */
    int failed = 0;
    for (json_t *line = NULL; (line = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL));) {
        const json_t *number = json_object_get(line, "member");
        const bool own = member >= 0 && (!number || json_integer_value(number) == member);
        json_object_del(line, "member");
        failed |= own && json_array_append(kept, line);
        json_decref(line);
    }
    fclose(file);
    return failed ? fail(STATUS_MEMORY, "out of memory for %s", path) : STATUS_OK;
}

Status metrics_keep_only(Folder *folder, Records *history, int member) {
    size_t count = 0;
    for (size_t i = 0; i < history->count; i++) {
        if (history->record[i].member != member) continue;
        history->record[count] = history->record[i];
        history->record[count++].member = 0;
    }
    history->count = count;
    if (!folder->metrics) return STATUS_OK;
    json_t *kept = json_array();
    Status status = read_lines_of(kept, folder->metrics_path, member);
    if (!status) status = folder_begin(folder, 0);
    for (size_t i = 0; i < json_array_size(kept) && !status; i++)
        status = write_line(folder, json_incref(json_array_get(kept, i)));
    json_decref(kept);
    return status ? status : folder_flush(folder, NULL);
}
