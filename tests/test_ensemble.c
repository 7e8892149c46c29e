/* A model of several members, against the members on their own. */
#include "base/random.h"
#include "predict/loaded.h"
#include "tests/library.h"
#include "tests/sample_checks.h"
#include "tests/shell.h"

#include "tests/gpu.h"

enum { MEMBERS = 5, ROWS = 120, INPUTS = 3, MOST_OUTPUTS = 4 };
static double WEIGHTS[MEMBERS] = {1, 2, 1, 3.5, 0.5};
static const double ALL_WEIGHT = 8;

static const char *const GOALS[] = {
    "--target side --ignore level", "--target side --task multilabel --ignore level",
    "--target level --ignore side", "--target level --quantiles 0.3,0.6 --ignore side"};

typedef struct {
    mlpc_model *member[MEMBERS], *all;
} Models;

/* The first, third and fourth make the same inputs, and in a regression the fourth scales its
 * target in another way. The second has never seen blue, and the last has fewer inputs. */
static Models train_members(const char *goal) {
    const bool any_loss = strstr(goal, "--target level --ignore");
    const char *const flags[MEMBERS] = {
        "t.csv --hidden 9 --activation gelu --bins 9",
        "no-blue.csv --hidden 20,5 --activation tanh --bins 9", "t.csv --hidden none --bins 9",
        any_loss ? "t.csv --hidden 4 --activation silu --bins 9 --loss mae"
                 : "t.csv --hidden 4 --activation silu --bins 9",
        "t.csv --hidden 7 --activation gelu --bins 0"};
    write_table("t.csv", ROWS);
    succeed("grep -v blue t.csv >no-blue.csv");
    Models models;
    Model members[MEMBERS];
    for (int i = 0; i < MEMBERS; i++) {
        succeed("mlpc train %s %s --steps 8 --lr 0.03 --val-split 0 --out r --overwrite", flags[i],
                goal);
        OK(mlpc_model_load(&models.member[i], "r", NULL));
        members[i] = *models.member[i]->ensemble.members;
    }
    assert_ok(ensemble_save(&(Ensemble){MEMBERS, members, WEIGHTS}, "all", true));
    OK(mlpc_model_load(&models.all, "all", NULL));
    return models;
}

static void free_models(Models *models) {
    for (int i = 0; i < MEMBERS; i++) mlpc_model_free(models->member[i]);
    mlpc_model_free(models->all);
}

typedef struct {
    double y[ROWS * MOST_OUTPUTS];
    int outputs;
} Predicted;

static mlpc_status keep(const mlpc_predictions *batch, void *context) {
    Predicted *predicted = context;
    assert_int_equal(batch->rows, ROWS);
    memcpy(predicted->y, batch->outputs, sizeof(double) * ROWS * predicted->outputs);
    return MLPC_OK;
}

static Predicted from_file(const mlpc_model *model) {
    Predicted predicted = {.outputs = mlpc_model_shape(model).outputs};
    mlpc_settings *settings = settings_of("data t.csv");
    OK(mlpc_predict_data(model, NULL, settings, keep, &predicted));
    mlpc_settings_free(settings);
    return predicted;
}

static Predicted from_arrays(const mlpc_model *model) {
    static const char *const COLOURS[] = {"red", "green", "blue", "pink"};
    Predicted predicted = {.outputs = mlpc_model_shape(model).outputs};
    double x[ROWS][INPUTS];
    for (uint32_t row = 0; row < ROWS; row++) {
        x[row][0] = random_unit(5, row);
        x[row][1] = row % 7 ? 100 * random_unit(6, row) : NAN;
        x[row][2] = row % 5 < 4 ? mlpc_category(model, 2, COLOURS[row % 5]) : NAN;
    }
    OK(mlpc_predict_double(model, predicted.y, *x, ROWS));
    return predicted;
}

static void assert_blends(const Models *models, const mlpc_model *all,
                          Predicted (*predict)(const mlpc_model *), double share) {
    Predicted left = predict(all);
    const Predicted blended = left;
    for (int m = 0; m < MEMBERS; m++) {
        const Predicted own = predict(models->member[m]);
        for (int i = 0; i < ROWS * left.outputs; i++)
            left.y[i] -= WEIGHTS[m] / ALL_WEIGHT * own.y[i];
    }
    for (int i = 0; i < ROWS * left.outputs; i++)
        assert_true(fabs(left.y[i]) <= share * blended.y[i]);
}

TEST(predictions_are_the_weighted_mean_of_the_members) {
    for (size_t goal = 0; goal < COUNT(GOALS); goal++) {
        Models models = train_members(GOALS[goal]);
        assert_int_equal(mlpc_model_shape(models.all).members, MEMBERS);
        assert_int_equal(models.all->blend.groups, 3);
        assert_blends(&models, models.all, from_file, 1e-14);
        assert_blends(&models, models.all, from_arrays, 1e-14);
        assert_gradient_matches(models.all, (const float[]){0.45F, 61, 0}, 2);

        /* The member that lacks a category now comes first, and so names the columns. */
        Model turned[MEMBERS];
        double weights[MEMBERS];
        for (int i = 0; i < MEMBERS; i++) {
            turned[i] = *models.member[(i + 1) % MEMBERS]->ensemble.members;
            weights[i] = WEIGHTS[(i + 1) % MEMBERS];
        }
        mlpc_model *copy = NULL;
        assert_ok(loaded_copy_ensemble(&copy, &(Ensemble){MEMBERS, turned, weights}, 2));
        assert_blends(&models, copy, from_arrays, 1e-14);
        mlpc_model_free(copy);
        free_models(&models);
    }
}

TEST(the_gpu_blends_as_the_cpu_does) {
    need_gpu();
    for (size_t goal = 0; goal < COUNT(GOALS); goal++) {
        Models models = train_members(GOALS[goal]);
        mlpc_settings *settings = NULL;
        mlpc_model *on_gpu = NULL;
        OK(mlpc_settings_new(&settings));
        OK(mlpc_set(settings, "device", "cuda"));
        OK(mlpc_model_load(&on_gpu, "all", settings));
        assert_blends(&models, on_gpu, from_file, 1e-5);
        assert_blends(&models, on_gpu, from_arrays, 1e-5);
        mlpc_model_free(on_gpu);
        mlpc_settings_free(settings);
        free_models(&models);
    }
}

TEST(exported_c_and_the_scores_follow_the_blend) {
    static const char *const LOSSES_IN_AWK[] = {"-log($(NF - 1) == \"left\" ? $2 : $3)",
                                                "-log($(NF - 1) == \"left\" ? 1 - $2 : $2)"};
    for (size_t goal = 0; goal < COUNT(GOALS); goal++) {
        Models models = train_members(GOALS[goal]);
        const char *said =
            succeed("mlpc export all --c m.c --overwrite && echo 'int main(void) { double a, b, "
                    "y[M_OUTPUTS];"
                    " char c[9]; while (scanf(\"%%lf,%%lf,%%8[a-z]%%*s\", &a, &b, c) == 3) {"
                    " m_predict((double[]){a, b, m_category(2, c)}, y);"
                    " printf(\"%%.9g\\\\n\", y[M_OUTPUTS - 1]); } }' >main.c &&"
                    " ${CC:-cc} -std=c99 -pedantic -Wall -Wextra -Werror -include stdio.h -include "
                    "m.h main.c"
                    " m.c -lm && sed 1d t.csv | ./a.out >c.csv && mlpc predict all t.csv | sed 1d |"
                    " paste -d, c.csv - | awk -F, '{ gap += ($1 / $NF - 1) ^ 2 } END { print NR, "
                    "\"gap\", gap }'");
        assert_true(number_after(said, "120 gap") < 1e-10);
        free_models(&models);
        if (goal >= COUNT(LOSSES_IN_AWK)) continue;
        said = succeed("mlpc eval all t.csv; mlpc predict all t.csv | paste -d, - t.csv |"
                       " awk -F, 'NR > 1 { sum += %s } END { print \"mean\", sum / (NR - 1) }'",
                       LOSSES_IN_AWK[goal]);
        assert_true(fabs(number_after(said, "loss") / number_after(said, "mean") - 1) < 1e-5);
    }
}

TEST(the_file_stores_an_encoding_once_and_refuses_what_does_not_fit) {
    Models models = train_members(GOALS[2]);
    expect(0, "3\n4\n", "grep -ao 'colour' all | wc -l; grep -ao level all | wc -l");
    expect(0, "member 3, share 0.4375, net: 23-4-1, silu", "mlpc info all");
    expect(2, "--init takes a model of one", "mlpc train t.csv --init all --out s");
    OK(mlpc_model_save(models.all, "again", false));
    succeed("cmp all again");
    static const char *const DAMAGE[][2] = {
        {"s/\\(encoding..:\\)0/\\12/", "no earlier member"},
        {"s/\\(features..:\\)0/\\14/", "no earlier member"},
        {"s/\\(weight..:\\)3.5/\\1-35/", "no weight"},
        {"s/members.1.4.weight/members.1.5.weight/", "does not fit"},
        {"s/members.4.0.bias/members.5.0.bias/", "no tensor members.4.0.bias"},
        {"s/level/lever/2", "other columns"},
    };
    for (size_t i = 0; i < COUNT(DAMAGE); i++)
        expect(1, DAMAGE[i][1], "LC_ALL=C sed '1%s' all >bad; mlpc info bad", DAMAGE[i][0]);

    succeed("mlpc train t.csv %s --steps 1 --out other", GOALS[3]);
    mlpc_model *other = NULL;
    OK(mlpc_model_load(&other, "other", NULL));
    Model pair[] = {*models.all->ensemble.members, *other->ensemble.members};
    assert_refused(ensemble_save(&(Ensemble){2, pair, NULL}, "pair", false), "member 2 has other");
    assert_ok(ensemble_save(&(Ensemble){1, pair + 1, NULL}, "one", false));
    succeed("cmp one other/model.safetensors");
    mlpc_model_free(other);
    free_models(&models);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        shell_test(predictions_are_the_weighted_mean_of_the_members),
        shell_test(the_gpu_blends_as_the_cpu_does),
        shell_test(exported_c_and_the_scores_follow_the_blend),
        shell_test(the_file_stores_an_encoding_once_and_refuses_what_does_not_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
