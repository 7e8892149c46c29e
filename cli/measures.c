#include "cli/measures.h"

#include <math.h>
#include <string.h>

#include "base/printable.h"

#define FIELD(name)                                                                                \
    { #name, offsetof(mlpc_measures, name) }

const Field *part_fields(const mlpc_shape *shape) {
    static const Field ERRORS[] = {FIELD(rmse), FIELD(r2), FIELD(mae), {0}};
    static const Field LABELS[] = {FIELD(log_loss),
                                   FIELD(auc),
                                   FIELD(average_precision),
                                   FIELD(f1),
                                   FIELD(precision),
                                   FIELD(recall),
                                   FIELD(share),
                                   {0}};
    /* A class has no log loss of its own. */
    return shape->classify ? LABELS + 1 : shape->multilabel ? LABELS : ERRORS;
}

mlpc_measures measures_of(mlpc_scorecard *card, int part) {
    mlpc_measures measures = {0};
    mlpc_scorecard_measures(card, part, &measures);
    return measures;
}

void put_name_line(FILE *out, const char *name) {
    char shown[1024];
    printable_line(shown, sizeof shown, name);
    fprintf(out, "  %s\n", shown);
}

void put_rest(FILE *out, int rows, int most_rows) {
    if (rows > most_rows) fprintf(out, "(%d more in report.html)\n", rows - most_rows);
}

void write_targets(FILE *out, mlpc_scorecard *card, const mlpc_shape *shape, int most_rows) {
    if (shape->targets < 2) return;
    const int least_width = shape->multilabel ? 6 : 11;
    const Field *fields = part_fields(shape);
    for (const Field *field = fields; field->key; field++)
        fprintf(out, "  %*s", least_width, field->key);
    fputs("  target\n", out);
    for (int i = 0; i < shape->targets && i < most_rows; i++) {
        const mlpc_measures target = measures_of(card, i);
        for (const Field *field = fields; field->key; field++) {
            const int width = (int)fmax(least_width, (double)strlen(field->key));
            const double value = field_value(field, &target);
            if (isnan(value))
                fprintf(out, "  %*s", width, "-");
            else
                fprintf(out, shape->multilabel ? "  %*.4f" : "  %*.6g", width, value);
        }
        put_name_line(out, target.name);
    }
    put_rest(out, shape->targets, most_rows);
}
