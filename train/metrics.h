/* metrics.jsonl. Workers make records, and the main thread of rank 0 turns them into lines. */
#ifndef MLPC_TRAIN_METRICS_H
#define MLPC_TRAIN_METRICS_H

#include "train/folder.h"
#include "train/member.h"

typedef struct {
    int member;
    Split split;
    int64_t step;
    double loss;
    double other; /* the gradient's norm, or the validation accuracy */
} Record;

typedef struct {
    Record *record;
    size_t count, capacity;
} Records;

Status records_add(Records *records, Record record);
/* Empties `from`. */
Status records_move(Records *to, Records *from);

/* Appends a line for each record, if the folder has the file. */
Status metrics_write(Folder *folder, const Records *records, const Member *members, int count);

/* Leaves the file and `history` with one member's records, as a lone net's; with none for -1. */
Status metrics_keep_only(Folder *folder, Records *history, int member);

mlpc_record metrics_describe(const Record *record, const Member *members);

#endif
