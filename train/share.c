#include "train/share.h"

#include <string.h>

#include "base/grow.h"

typedef struct {
    int64_t member, rows_trained;
    Position at;
    char failure[FAILURE_BYTES];
} Standing;

static Status exchange_standings(Ranks *ranks, Member *members, int all, Standing **standings) {
    size_t count = 0;
    for (int i = 0; i < all; i++) {
        if (!members[i].moved) continue;
        members[i].moved = false;
        Standing *own = &(*standings)[count++];
        *own = (Standing){i, members[i].rows_trained, .at = members[i].at};
        memcpy(own->failure, members[i].failure, sizeof own->failure);
    }
    TRY(ranks_concatenate(ranks, (void **)standings, &count, sizeof **standings));
    for (const Standing *told = *standings; told < *standings + count; told++) {
        Member *member = &members[told->member];
        member->at = told->at;
        member->rows_trained = told->rows_trained;
        member->unshared = true;
        memcpy(member->failure, told->failure, sizeof member->failure);
    }
    return STATUS_OK;
}

Status share_progress(Ranks *ranks, Member *members, int count, Records *records) {
    if (!ranks) return STATUS_OK;
    Standing *standings = NULL;
    TRY(NEW(standings, count));
    const Status status = exchange_standings(ranks, members, count, &standings);
    free(standings);
    TRY(status);
    records->capacity = 0; /* the array is replaced */
    return ranks_concatenate(ranks, (void **)&records->record, &records->count, sizeof(Record));
}

static Status share_member(Member *member, Ranks *ranks) {
    int held[MEMBER_STATES];
    for (int state = 0; state < MEMBER_STATES; state++) held[state] = member->state[state] != NULL;
    TRY(ranks_broadcast(ranks, member->rank, held, sizeof held));
    if (member->rank != ranks->rank) member_free(member);
    for (int state = 0; state < MEMBER_STATES; state++) {
        if (!held[state]) continue;
        float **values = &member->state[state];
        if (!*values) TRY(NEW(*values, member->net.size));
        TRY(ranks_broadcast(ranks, member->rank, *values, member->net.size * sizeof **values));
    }
    member->unshared = false;
    return STATUS_OK;
}

Status share_weights(Ranks *ranks, Member *members, int count) {
    for (int i = 0; ranks && i < count; i++)
        if (members[i].unshared) TRY(share_member(&members[i], ranks));
    return STATUS_OK;
}
