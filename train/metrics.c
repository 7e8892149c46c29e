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

static double rate_at(const Member *member, int64_t step) {
    return optim_rate(&member->candidate->settings->optim, step);
}

static json_t *step_line(const Record *record, const Member *member, json_t *number) {
    return json_pack("{s:o*, s:I, s:o, s:o, s:f}", "member", number, "step",
                     (json_int_t)record->step, "loss", finite_or_null(record->loss), "grad_norm",
                     finite_or_null(record->other), "lr", rate_at(member, record->step));
}

static json_t *validation_line(const Record *record, const Member *member, json_t *number) {
    const Encoding *encoding = member_training(member)->encoding;
    const bool classify = encoding->task == TASK_CLASSIFY;
    const double loss = unbounded(record->loss);
    /* The loss mixes the targets' scales, so only a lone target's own units can be recovered. */
    json_t *score = classify ? json_real(record->other)
                    : encoding->targets == 1 && encoding->loss == LOSS_MSE
                        ? finite_or_null(sqrt(loss) / encoding->target->code.scale)
                        : NULL;
    const json_int_t step = record->step, epoch = (step - 1) / member->at.steps_per_epoch + 1;
    return json_pack("{s:o*, s:I, s:I, s:o, s:o*}", "member", number, "step", step, "epoch", epoch,
                     "val_loss", finite_or_null(loss), classify ? "val_accuracy" : "val_rmse",
                     score);
}

Status metrics_write(Folder *folder, const Records *records, const Member *members, int count) {
    const size_t lines = folder->metrics ? records->count : 0;
    for (size_t i = 0; i < lines; i++) {
        const Record *record = &records->record[i];
        const Member *member = &members[record->member];
        json_t *number = count > 1 ? json_integer(record->member) : NULL;
        json_t *line = record->split == SPLIT_TRAIN ? step_line(record, member, number)
                                                    : validation_line(record, member, number);
        const int failed = json_dumpf(line, folder->metrics, JSON_REAL_PRECISION(9));
        json_decref(line);
        if (failed || fputc('\n', folder->metrics) == EOF)
            return file_fail("write", folder->metrics_path);
    }
    return folder_flush(folder, NULL);
}

mlpc_record metrics_describe(const Record *record, const Member *members) {
    const Member *member = &members[record->member];
    const bool step = record->split == SPLIT_TRAIN,
               classify = member_training(member)->encoding->task == TASK_CLASSIFY;
    return (mlpc_record){.member = record->member,
                         .validation = !step,
                         .step = record->step,
                         .loss = step ? record->loss : unbounded(record->loss),
                         .grad_norm = step ? record->other : NAN,
                         .lr = step ? rate_at(member, record->step) : NAN,
                         .accuracy = !step && classify ? record->other : NAN};
}
