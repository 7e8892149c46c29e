#include "kernels/cuda/common/card.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/common/launch.h"
#include "kernels/cuda/runtime/device.h"

static Card card_of(int architecture, int sms, int shared_bytes) {
    const Instructions instructions = architecture == 90   ? INSTRUCTIONS_SM90A
                                      : architecture > 90  ? INSTRUCTIONS_SM90
                                      : architecture >= 80 ? INSTRUCTIONS_SM80
                                                           : INSTRUCTIONS_SM75;
    /* Later cards have clusters too, but the kernels that use them also need wgmma. */
    return (Card){architecture,
                  instructions,
                  sms,
                  shared_bytes,
                  .clusters = architecture == 90,
                  .pdl = architecture >= 90};
}

Status card_named(Card *card, const char *name, int sms) {
    static const struct {
        const char *name;
        int architecture, shared_kib;
    } known[] = {{"sm_75", 75, 64},  {"sm_80", 80, 163},   {"sm_86", 86, 99},  {"sm_89", 89, 99},
                 {"sm_90", 90, 227}, {"sm_100", 100, 227}, {"sm_120", 120, 99}};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++) {
        if (strcmp(name, known[i].name) != 0) continue;
        *card = card_of(known[i].architecture, sms, known[i].shared_kib * 1024);
        return STATUS_OK;
    }
    return fail(STATUS_USAGE,
                "MLPC_CARD is '%s': try sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 or sm_120", name);
}

static Status imitate(Card *card, const char *name) {
    const Card real = *card;
    TRY(card_named(card, name, real.sms));
    card->imitated = card->architecture != real.architecture;
    if (!card->imitated || has_wgmma(&real)) return STATUS_OK;
    return fail(STATUS_USAGE, "MLPC_CARD=%s needs an H100 or H200, and this GPU is sm_%d", name,
                real.architecture);
}

Status card_find(Card *card, int gpu) {
    enum { PDL_IN_GRAPHS = 12030 }; /* the first driver that records it */
    int major = 0, minor = 0, sms = 0, shared_bytes = 0, driver = 0, compiled_for = 0;
    TRY(cuda_status(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu)));
    TRY(cuda_status(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu)));
    TRY(cuda_status(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, gpu)));
    TRY(cuda_status(
        cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu)));
    TRY(cuda_status(cudaDriverGetVersion(&driver)));
    TRY(cuda_status(kernels_architecture(&compiled_for)));
    *card = card_of(10 * major + minor, sms, shared_bytes);
    const char *name = getenv("MLPC_CARD");
    if (name && *name) TRY(imitate(card, name));
    /* Kernels for an earlier card do not wait for the one before them. */
    card->pdl &= driver >= PDL_IN_GRAPHS && compiled_for >= 90;
    return STATUS_OK;
}
