/* Checks that all ranks were given the same run. */
#include <string.h>
#include <zlib.h>

#include "base/grow.h"
#include "train/run.h"
#include "train/settings/options.h"

static uint32_t checksum(const void *bytes, size_t count) {
    return bytes ? (uint32_t)crc32_z(1, bytes, count) : 0;
}

static uint32_t text_checksum(const char *text) { return checksum(text, text ? strlen(text) : 0); }

/* What a rank has, as checksums. The first that differs is reported, so causes come first. */
enum { MAX_CLAIMS = MAX_OPTIONS + 8 };
typedef struct {
    int count;
    const char *what[MAX_CLAIMS], *name[MAX_CLAIMS];
    uint32_t sum[MAX_CLAIMS];
} Claims;

static void claim(Claims *claims, const char *what, const char *name, uint32_t sum) {
    claims->what[claims->count] = what;
    claims->name[claims->count] = name;
    claims->sum[claims->count++] = sum;
}

static void list_claims(Claims *claims, const Run *run) {
    const Checkpoint *state = &run->state;
    claim(claims, "another version of mlpc", "", text_checksum(MLPC_VERSION));
    claim(claims, "other training data", "", checksum(&state->at.data_print, sizeof(int64_t)));
    claim(claims, "other validation data", "", checksum(&state->at.val_print, sizeof(int64_t)));
    for (const Option *option = options; option->about.name; option++)
        if (option->role != ROLE_CALL && option->kind != KIND_PATH)
            claim(claims, "another --", option->about.name,
                  text_checksum(settings_get(run->settings, option->about.name)));
    uint32_t positions = checksum(&state->at, sizeof state->at), weights = 0;
    for (const Member *member = state->members; member < state->members + state->count; member++) {
        positions = random_bits(positions, checksum(&member->at, sizeof member->at));
        /* A rank draws first weights only for the members that it has seated. */
        if (run_is_lone(run) || member->at.step || run->settings->init)
            weights = random_bits(
                weights, checksum(member->state[STATE_PARAMS], member->net.size * sizeof(float)));
    }
    claim(claims, "another checkpoint", "", positions);
    claim(claims, "other weights", "", weights);
    /* All ranks must round alike. Of a CPU's name, only the
     * instruction set after the last comma matters. */
    const char *device = run->device, *comma = strrchr(device, ',');
    claim(claims, "another kind of device", "", text_checksum(comma ? comma : device));
    if (run_is_lone(run)) claim(claims, "another kernel path", "", text_checksum(run->path));
}

static Status compare(const Claims *claims, uint32_t (*sums)[MAX_CLAIMS], Ranks *ranks) {
    memcpy(sums[ranks->rank], claims->sum, sizeof *sums);
    TRY(ranks_gather(ranks, sums, ranks->count, sizeof *sums));
    for (int i = 0; i < claims->count; i++)
        for (int rank = 1; rank < ranks->count; rank++)
            if (sums[rank][i] != sums[0][i])
                return fail(STATUS_DATA, "rank %d has %s%s than rank 0: give every rank the same",
                            rank, claims->what[i], claims->name[i]);
    return STATUS_OK;
}

Status run_check_ranks_agree(const Run *run) {
    Ranks *ranks = run->settings->ranks;
    Claims claims = {0};
    list_claims(&claims, run);
    uint32_t(*sums)[MAX_CLAIMS] = NULL;
    TRY(NEW(sums, ranks->count));
    const Status status = compare(&claims, sums, ranks);
    free(sums);
    return status;
}
