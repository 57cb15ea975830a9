/* A Node addon whose `hash` computes for 300 ms. It declares the little that it needs of Node-API. */
#include <stddef.h>
#include <time.h>

typedef void *(*callback)(void *env, void *info);
int napi_create_function(void *env, const char *name, size_t length, callback call, void *data, void **result);
int napi_set_named_property(void *env, void *object, const char *name, void *value);

static volatile unsigned sum;

__attribute__((noinline)) void mix_blocks(void) {
    for (unsigned round = 0; round < 100000; round++) sum = sum * 31 + round;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void *hash_password(void *env, void *info) {
    (void)env;
    (void)info;
    for (double end = seconds() + 0.3; seconds() < end;) mix_blocks();
    return NULL;
}

void *napi_register_module_v1(void *env, void *exports) {
    void *function;
    napi_create_function(env, "hash", 4, hash_password, NULL, &function);
    napi_set_named_property(env, exports, "hash", function);
    return exports;
}
