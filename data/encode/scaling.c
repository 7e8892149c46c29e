#include "data/encode/scaling.h"

#include "base/grow.h"
#include "data/read/spelling.h"

double scale_for(double spread) { return spread >= 1 / MAX_MAGNITUDE ? 1 / spread : 0; }

Status set_octaves(Code *code, int octaves, double range) {
    if (octaves == 0 || scale_for(ldexp(range, -octaves)) == 0) return STATUS_OK;
    double *turns = NULL;
    TRY(NEW(turns, octaves));
    for (int i = 0; i < octaves; i++) turns[i] = ldexp(0.5, i) / range;
    code->turns = turns;
    code->waves = octaves;
    return STATUS_OK;
}

Status scaling_gather(Scaling *scaling, const Column *columns, int count) {
    TRY(NEW(scaling->center, count));
    TRY(NEW(scaling->scale, count));
    for (int i = 0; i < count; i++) {
        scaling->center[i] = columns[i].code.center;
        scaling->scale[i] = columns[i].code.scale;
    }
    return STATUS_OK;
}

void scaling_free(Scaling *scaling) {
    free(scaling->center);
    free(scaling->scale);
}
