/* Learns which points lie inside a circle, then asks about a new one. */
#include <mlpc.h>

int main(void) {
    enum { ROWS = 2000 };
    static float x[ROWS][2];
    static int32_t inside[ROWS];
    for (int i = 0; i < ROWS; i++) {
        x[i][0] = (float)(i % 40) / 20 - 1;
        x[i][1] = (float)(i % 51) / 25 - 1;
        inside[i] = x[i][0] * x[i][0] + x[i][1] * x[i][1] < 0.5F;
    }
    mlpc_data *data = NULL;
    mlpc_run *run = NULL;
    mlpc_model *model = NULL;
    float p[2];
    const bool failed = mlpc_data_from_arrays(&data, ROWS, &(mlpc_array){x, MLPC_FLOAT, 2},
                                              &(mlpc_array){inside, MLPC_INT32, 1}) ||
                        mlpc_run_open(&run, data, NULL, NULL) || mlpc_train(run, NULL, NULL) ||
                        mlpc_run_model(run, &model) ||
                        mlpc_predict(model, p, (float[]){0.3F, -0.2F}, 1);
    failed ? fprintf(stderr, "%s\n", mlpc_error()) : printf("inside: %.3f\n", p[1]);
    mlpc_model_free(model);
    mlpc_run_free(run);
    mlpc_data_free(data);
    return failed;
}
