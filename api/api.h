/* What the files of api/ share. Each public call checks its arguments, and hands them to the layers
 * below, which use mlpc.h's types but never its functions. */
#ifndef MLPC_API_API_H
#define MLPC_API_API_H

#include "base/error.h"
#include "mlpc.h"

/* Refuses the call if `pointer` is NULL. */
#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if (!(pointer)) return fail(MLPC_USAGE, "%s was given NULL for %s", __func__, #pointer);   \
    } while (0)

/* For the place where a call puts its new handle, which stays NULL if the call fails. */
#define REQUIRE_EMPTIED(handle)                                                                    \
    do {                                                                                           \
        REQUIRE(handle);                                                                           \
        *(handle) = NULL;                                                                          \
    } while (0)

#define SAME(name) ((int)MLPC_##name == (int)STATUS_##name)
_Static_assert(SAME(OK) && SAME(USAGE) && SAME(DATA) && SAME(IO) && SAME(MEMORY) && SAME(DEVICE) &&
                   SAME(DIVERGED),
               "a Status is cast to an mlpc_status");
#undef SAME

/* An mlpc_data is a Dataset under its public name. */
#define DATASET(data) ((const Dataset *)(data))

#endif
