/* The layouts in a DLPack capsule, for the declarations that generate.py makes:
 * https://dmlc.github.io/dlpack/latest/c_api.html */
typedef struct {
    char *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements; NULL strides are row-major */
    uint64_t byte_offset;
} DLTensor; /* a capsule named "dltensor" starts with one */

typedef struct {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    DLTensor tensor;
} DLManagedTensorVersioned; /* in a capsule named "dltensor_versioned" */
