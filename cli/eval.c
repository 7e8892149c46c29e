/* mlpc eval: lines of a key and a value and then tables, or one JSON object. */
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/measures.h"

typedef struct {
    const mlpc_model *model;
    mlpc_shape shape;
    bool json;
    mlpc_score score;
    mlpc_scorecard *card;
    mlpc_measures whole;
    mlpc_importance *importance; /* [inputs], or NULL */
} Evaluation;

static int key_width(const Evaluation *eval) {
    return eval->shape.classify || eval->shape.multilabel ? sizeof "average_precision" - 1
                                                          : sizeof "coverage" - 1;
}

static void print_measure(const Evaluation *eval, const char *key, double value) {
    if (!eval->json)
        printf("%-*s %.6g\n", key_width(eval), key, value);
    else if (isfinite(value))
        printf(", \"%s\": %.9g", key, value);
    else
        printf(", \"%s\": null", key);
}

static void print_whole(const Evaluation *eval) {
    const mlpc_score *score = &eval->score;
    print_measure(eval, "loss", score->loss);
    if (eval->shape.classify || eval->shape.multilabel) {
        print_measure(eval, "accuracy", score->accuracy);
        print_measure(eval, "log_loss", eval->whole.log_loss);
        print_measure(eval, "constant_log_loss", eval->whole.constant_log_loss);
        print_measure(eval, "auc", eval->whole.auc);
        print_measure(eval, "average_precision", eval->whole.average_precision);
        print_measure(eval, "f1", eval->whole.f1);
    } else {
        print_measure(eval, "rmse", score->rmse);
        print_measure(eval, "r2", score->r2);
        print_measure(eval, "mae", score->mae);
    }
    if (eval->shape.quantiles) print_measure(eval, "pinball", score->pinball);
    if (eval->shape.quantiles > 1) print_measure(eval, "coverage", score->coverage);
}

static void print_text(const Evaluation *eval) {
    printf("%-*s %lld\n", key_width(eval), "rows", (long long)eval->score.rows);
    print_whole(eval);
    write_targets(stdout, eval->card, &eval->shape, INT_MAX);
    if (!eval->importance) return;
    printf("\nhow much worse with a column shuffled, on %lld rows:\n%13s%13s  column\n",
           (long long)eval->importance->rows, "loss", eval->score.measure);
    for (int i = 0; i < eval->shape.inputs; i++) {
        printf("%13.4g%13.4g", eval->importance[i].loss, eval->importance[i].value);
        put_name_line(stdout, mlpc_input_name(eval->model, eval->importance[i].input));
    }
}

/* In ASCII, so that no name can drive a terminal. */
static void open_named(int index, const char *key, const char *name) {
    json_t *text = json_string(name);
    printf("%s{\"%s\": ", index ? ", " : "", key);
    json_dumpf(text ? text : json_null(), stdout, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    json_decref(text);
}

static void print_json(const Evaluation *eval) {
    printf("{\"rows\": %lld", (long long)eval->score.rows);
    print_whole(eval);
    printf(", \"%s\": [", eval->shape.classify ? "classes" : "targets");
    for (int i = 0; i < mlpc_scorecard_parts(eval->card); i++) {
        const mlpc_measures part = measures_of(eval->card, i);
        open_named(i, "name", part.name);
        for (const Field *field = part_fields(&eval->shape); field->key; field++)
            print_measure(eval, field->key, field_value(field, &part));
        putchar('}');
    }
    if (eval->importance)
        printf("], \"importance_rows\": %lld, \"importance\": [",
               (long long)eval->importance->rows);
    for (int i = 0; eval->importance && i < eval->shape.inputs; i++) {
        open_named(i, "column", mlpc_input_name(eval->model, eval->importance[i].input));
        print_measure(eval, "loss", eval->importance[i].loss);
        print_measure(eval, eval->score.measure, eval->importance[i].value);
        putchar('}');
    }
    puts("]}");
}

static int evaluate(const mlpc_model *model, const mlpc_settings *settings) {
    Evaluation eval = {model, mlpc_model_shape(model), .json = mlpc_get(settings, "json")};
    if (mlpc_get(settings, "importance")) {
        eval.importance = calloc((size_t)eval.shape.inputs, sizeof *eval.importance);
        if (!eval.importance) return complain(EXIT_FAILURE, "out of memory");
    }
    mlpc_status status = mlpc_scorecard_new(&eval.card, model);
    if (!status)
        status =
            mlpc_evaluate_fully(model, NULL, settings, &eval.score, eval.card, eval.importance);
    if (!status) status = mlpc_scorecard_measures(eval.card, MLPC_WHOLE, &eval.whole);
    if (!status && eval.whole.binned)
        fputs("so many probabilities are ranked in bins: auc and average_precision are close, but "
              "not exact\n",
              stderr);
    if (!status) (eval.json ? print_json : print_text)(&eval);
    mlpc_scorecard_free(eval.card);
    free(eval.importance);
    return exit_code(status);
}

int command_eval(const Call *call) {
    mlpc_model *model = NULL;
    mlpc_status status = mlpc_set(call->settings, "data", call->operands[1]);
    if (!status) status = mlpc_model_load(&model, call->operands[0], call->settings);
    const int code = status ? exit_code(status) : evaluate(model, call->settings);
    mlpc_model_free(model);
    return code;
}
