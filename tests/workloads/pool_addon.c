// A Node addon that queues one piece of work of its own as it is loaded.

void *uv_default_loop(void);
int uv_queue_work(void *loop, void *request, void (*work)(void *), void (*done)(void *, int));

// Larger than a uv_work_t.
static void *request[32];

static void work(void *unused) { (void)unused; }

void *napi_register_module_v1(void *env, void *exports) {
    (void)env;
    uv_queue_work(uv_default_loop(), request, work, 0);
    return exports;
}
