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

Status scaling_gather(Scaling *scaling, const Column *columns, int count, const Lookup *lookups) {
    TRY(NEW(scaling->center, count));
    TRY(NEW(scaling->scale, count));
    TRY(NEW(scaling->run, count));
    for (int i = count - 1; i >= 0; i--) {
        const Code *code = &columns[i].code;
        scaling->center[i] = code->center;
        scaling->scale[i] = code->scale;
        if (columns[i].type != COLUMN_NUMBER || code_width(code) > 1) continue;
        const bool joins = i + 1 < count && scaling->run[i + 1] < MAX_RUN &&
                           columns[i + 1].code.clip == code->clip &&
                           (!lookups || lookups[i + 1].place.index == lookups[i].place.index + 1);
        scaling->run[i] = 1 + (joins ? scaling->run[i + 1] : 0);
    }
    return STATUS_OK;
}

void scaling_free(Scaling *scaling) {
    free(scaling->center);
    free(scaling->scale);
    free(scaling->run);
}
