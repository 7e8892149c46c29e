/* Learns how far a ball flies from batches made on the spot, then climbs the learned function's
 * gradient to the best launch angle, which is 45 degrees. */
#include <math.h>
#include <mlpc.h>

enum { BATCH = 128, STEPS = 2000 };

/* Each step sees new angles, spread evenly by the golden ratio. */
static void simulate(int step, float *angle, float *distance) {
    for (int i = 0; i < BATCH; i++) {
        angle[i] = (float)(fmod((step * BATCH + i) * 0.6180339887, 1) * M_PI / 2);
        distance[i] = sinf(2 * angle[i]);
    }
}

static bool learn(mlpc_model **model) {
    mlpc_settings *settings = NULL;
    mlpc_learner *learner = NULL;
    bool failed = mlpc_settings_new(&settings) || mlpc_set(settings, "hidden", "32,32") ||
                  mlpc_set(settings, "lr", "0.01") || mlpc_set(settings, "schedule", "cosine") ||
                  mlpc_set(settings, "steps", "2000") ||
                  mlpc_learner_open(&learner, 1, 1, settings);
    for (int step = 0; !failed && step < STEPS; step++) {
        float angle[BATCH], distance[BATCH];
        simulate(step, angle, distance);
        failed = mlpc_learner_step(learner, angle, distance, BATCH, NULL);
    }
    failed = failed || mlpc_learner_model(learner, model);
    mlpc_learner_free(learner);
    mlpc_settings_free(settings);
    return !failed;
}

int main(void) {
    mlpc_model *model = NULL;
    bool failed = !learn(&model);
    float angle = 0.2F, slope = 0;
    for (int i = 0; !failed && i < 100; i++) {
        failed = mlpc_input_gradient(model, &slope, &angle, &(float){1}, 1);
        angle += 0.1F * slope;
    }
    mlpc_model_free(model);
    if (failed) fprintf(stderr, "%s\n", mlpc_error());
    if (!failed) printf("best angle: %.1f degrees\n", angle * 180 / M_PI);
    return failed;
}
