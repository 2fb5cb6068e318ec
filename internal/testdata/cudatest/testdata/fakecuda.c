// A stand-in for NVIDIA's driver that enforces its rules: a context for each thread, whole mappings, access before use,
// and streams whose work runs only when somebody waits. It can fail its Nth call, the calls that a test names, or a
// whole context. It proves logic, and not speed.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef uintptr_t word;
enum { OK = 0, INVALID = 1, NO_MEMORY = 2, NO_DEVICE = 100, BAD_DEVICE = 101, NO_CONTEXT = 201, BAD_HANDLE = 400,
       NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700, CAPTURE_UNSUPPORTED = 900, CAPTURED_EVENT = 907, UNKNOWN = 999 };
enum { GLOBAL = 0, RELAXED = 2 };
enum { CARDS = 2, PAGE = 2 << 20, DEPTH = 16, RULES = 16 };
enum { COMPUTE_MODE = 20, HAS_PAGES = 102, PROHIBITED = 2 };
typedef enum { RESERVATION, HANDLE, MAPPING, PLAIN, PINNED, STREAM, EVENT, MODULE } Kind;
typedef enum { COPY_IN, COPY_OUT, COPY_ON, FILL, MARK, WAIT, SCALE, HOLD } Op;

typedef struct { int refs, sticky; word used; } Context;
typedef struct { int done, captured; } Mark; // outlives its event, as the driver's does
typedef struct { char function[64]; int code, after, times; } Rule; // see fakeAnswer
typedef struct Work { struct Work *next; Op op; word a, b, size; } Work;
typedef struct Object {
  struct Object *next, *handle;
  Kind kind;
  Context *context;
  word addr, size;
  int flag; // a handle is mapped; a mapping has access; a stream is capturing
  Work *first, *last;
  Mark *mark;
  word head; // of a handle: its first bytes, which stand for the contents that it keeps between mappings
} Object;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Context contexts[CARDS];
static Object *objects;
static __thread Context *stack[DEPTH];
static __thread int depth;
static word calls, fail_at, fail_with, no_pages, sleepy;
static word capacity = 1 << 30, created; // bytes of each card, and of all the handles there have been
static word foreign_capture, capture_spoilt, reported_free, spinning_waits;
static __thread int capture_mode;
static char violation[200];
static Rule rules[RULES];
static word rule_count, prohibited, capture_at_record;

static void unlock(int *unused) { pthread_mutex_unlock(&lock); }
#define LOCK int guard __attribute__((cleanup(unlock))) = pthread_mutex_lock(&lock)
#define ENTER LOCK; int scripted = ++calls == fail_at ? fail_with : answer(__func__); if (scripted) return scripted
#define REQUIRE(holds, code) if (!(holds)) return violate(__func__, #holds, code)
#define BOUND ENTER; REQUIRE(depth > 0 && stack[depth - 1]->refs > 0, NO_CONTEXT); Context *context = stack[depth - 1]
#define HEALTHY BOUND; if (context->sticky) return context->sticky
// While any thread captures a graph in the global mode, a wait fails and spoils it, unless its own thread's mode is relaxed.
#define WAITS HEALTHY; if (foreign_capture && capture_mode == GLOBAL) return capture_spoilt = 1, CAPTURE_UNSUPPORTED
// Some calls spoil a capture in any mode.
#define CONFLICTS(when, code) if (when) return capture_spoilt |= is_capturing(), code
#define EACH(o) for (Object *o = objects; o; o = o->next)

static int violate(const char *function, const char *rule, int code) {
  if (!violation[0]) snprintf(violation, sizeof violation, "%s needs %s", function, rule);
  return code;
}

// answer gives the error that a test has chosen for this call, or OK.
static int answer(const char *function) {
  for (Rule *r = rules; r < rules + rule_count; r++) {
    if (r->times == 0 || (r->function[0] && strcmp(r->function, function))) continue;
    if (r->after > 0) { r->after--; continue; }
    if (r->times > 0) r->times--;
    return r->code;
  }
  return OK;
}

static Object *make(Kind kind, Context *context, word addr, word size) {
  Object *o = malloc(sizeof *o);
  *o = (Object){.next = objects, .kind = kind, .context = context, .addr = addr ? addr : (word)o, .size = size};
  return objects = o;
}

static Object *find(Kind kind, word addr) {
  EACH(o) if (o->kind == kind && (addr == o->addr || addr - o->addr < (kind == HANDLE ? 0 : o->size))) return o;
  return NULL;
}

static int is_capturing(void) {
  EACH(o) if (o->kind == STREAM && o->flag) return 1;
  return 0;
}

static void destroy(Object *o) {
  Object **link = &objects;
  while (*link != o) link = &(*link)->next;
  *link = o->next;
  free(o);
}

static word map(word size) {
  void *p = mmap(0, size + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return ((word)p + PAGE - 1) & -(word)PAGE;
}

static int within(Kind kind, word addr, word size) {
  Object *o = find(kind, addr);
  return o && size <= o->addr + o->size - addr;
}

static int on_card(Context *context, word addr, word size) {
  if (within(PLAIN, addr, size)) return find(PLAIN, addr)->context == context;
  for (word end = addr + size; addr < end;) {
    Object *o = find(MAPPING, addr);
    if (!o || !o->flag || o->context != context) return 0;
    addr = o->addr + o->size;
  }
  return 1;
}

static int reachable(Context *c, Work *w) {
  switch (w->op) {
  case COPY_IN: return on_card(c, w->a, w->size) && within(PINNED, w->b, w->size);
  case COPY_OUT: return within(PINNED, w->a, w->size) && on_card(c, w->b, w->size);
  case COPY_ON: return on_card(c, w->a, w->size) && on_card(c, w->b, w->size) && (w->a + w->size <= w->b || w->b + w->size <= w->a);
  case FILL: case SCALE: return on_card(c, w->a, w->size);
  case HOLD: return within(PINNED, w->a, 4);
  default: return 1;
  }
}

// perform gives 0 if the work has to wait.
static int perform(Context *context, Work *w) {
  if (!context->sticky && !reachable(context, w)) {
    context->sticky = ILLEGAL_ADDRESS;
    if (w->a) violate("queued work", "its memory until it has run", 0); // a null pointer is a test's own doing
  }
  if (w->op == MARK) return ((Mark *)w->a)->done = 1;
  if (context->sticky) return 1;
  switch (w->op) {
  case WAIT: return ((Mark *)w->a)->done;
  case HOLD: return __atomic_load_n((uint32_t *)w->a, __ATOMIC_ACQUIRE) != 0;
  case FILL: memset((void *)w->a, w->b, w->size); return 1;
  case SCALE: for (word i = 0; i < w->size / 4; i++) ((uint32_t *)w->a)[i] *= (uint32_t)w->b; return 1;
  default: memcpy((void *)w->a, (void *)w->b, w->size); return 1;
  }
}

static int has_mark(Object *stream, Mark *mark) {
  for (Work *w = stream->first; w; w = w->next) if (w->op == MARK && w->a == (word)mark) return 1;
  return 0;
}

static void reach(Mark *mark);

// advance runs a stream as far as it can, or up to a mark. Other streams run only if this one waits for them.
static void advance(Object *stream, Mark *until) {
  for (Work *w; (w = stream->first) && !(until && until->done); free(w)) {
    if (w->op == WAIT) reach((Mark *)w->a);
    if (!perform(stream->context, w)) return;
    stream->first = w->next;
  }
}

static void reach(Mark *mark) {
  EACH(o) if (!mark->done && o->kind == STREAM && has_mark(o, mark)) advance(o, mark);
}

static void nap(void) {
  pthread_mutex_unlock(&lock);
  usleep(200);
  pthread_mutex_lock(&lock);
}

static void drain(Context *context) {
  for (int busy = 1; busy;) {
    busy = 0;
    EACH(o) if (o->kind == STREAM && o->context == context) advance(o, NULL), busy |= o->first != NULL;
    if (busy) nap();
  }
}

static int enqueue(Context *context, word name, Work work) {
  Object *stream = find(STREAM, name);
  REQUIRE(stream && stream->context == context, BAD_HANDLE);
  REQUIRE(work.op >= SCALE || reachable(context, &work), INVALID);
  if (stream->flag) { // the work goes into a graph, which nobody launches
    REQUIRE(work.op == MARK, CAPTURE_UNSUPPORTED);
    ((Mark *)work.a)->captured = 1;
    return OK;
  }
  Work *w = malloc(sizeof *w);
  *w = work;
  *(stream->first ? &stream->last->next : &stream->first) = w;
  stream->last = w;
  return OK;
}

// Controls.
word fakeGlobalCapture(word on) { LOCK; foreign_capture = on; return capture_spoilt; }
word fakeReportFree(word bytes) { LOCK; return reported_free = bytes; } // as an integrated GPU says less than there is
word fakeCapacity(word bytes) { LOCK; return capacity = bytes; }
word fakeCreatedMiB(void) { LOCK; return created >> 20; }
word fakeSpinningWaits(void) { LOCK; return spinning_waits; }
word fakeCalls(void) { LOCK; return calls; }
word fakeFail(word nth, word code) { LOCK; fail_at = nth ? calls + nth : 0; return fail_with = code; }
word fakeWithoutPages(void) { LOCK; return no_pages = 1; }
word fakeSleepy(word on) { LOCK; return sleepy = on; } // waiters on events do not wake
word fakeCapture(word stream, word on) { LOCK; return find(STREAM, stream)->flag = on; }
// The next cuEventRecord finds its stream capturing. With 1 the capture goes on, and with 2 it ends at once.
word fakeCaptureAtRecord(word how) { LOCK; return capture_at_record = how; }
word fakeRuin(word card, word code) { LOCK; return contexts[card].sticky = code; }
word fakeProhibit(void) { LOCK; return prohibited = 1; }
word fakeUsedMiB(word card) { LOCK; return contexts[card].used >> 20; }
word fakeHeal(void) { LOCK; return rule_count = 0; }
// After so many more calls, a function gives code so many times, or for ever if that is negative. "" is every function.
word fakeAnswer(const char *function, int code, int after, int times) {
  LOCK;
  REQUIRE(rule_count < RULES, INVALID);
  Rule *r = &rules[rule_count++];
  *r = (Rule){"", code, after, times};
  snprintf(r->function, sizeof r->function, "%s", function);
  return OK;
}
word fakeViolation(char *text) { LOCK; return strlen(strcpy(text, violation)); }
word fakeLive(void) {
  LOCK;
  word live = contexts[0].refs + contexts[1].refs;
  EACH(o) live += !o->context->sticky; // what a failed context held goes with it
  return live;
}

int cuGetErrorName(int code, const char **name) {
  *name = code == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS" : code == NO_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_UNKNOWN";
  return OK;
}

int cuInit(unsigned flags) { ENTER; return OK; }
int cuDeviceGet(int *card, int index) { ENTER; *card = index; return index < CARDS ? OK : BAD_DEVICE; }
int cuDeviceTotalMem_v2(word *bytes, int card) { ENTER; *bytes = capacity; return OK; }
int cuDevicePrimaryCtxRetain(Context **out, int card) { ENTER; if (prohibited) return UNKNOWN; (*out = &contexts[card])->refs++; return OK; }
int cuDevicePrimaryCtxRelease_v2(int card) { ENTER; REQUIRE(contexts[card].refs > 0, NO_CONTEXT); contexts[card].refs--; return OK; }
int cuCtxPushCurrent_v2(Context *c) { ENTER; REQUIRE(c->refs > 0 && depth < DEPTH, NO_CONTEXT); stack[depth++] = c; return OK; }
int cuCtxPopCurrent_v2(Context **c) { ENTER; REQUIRE(depth > 0, NO_CONTEXT); *c = stack[--depth]; return OK; }
int cuMemGetInfo_v2(word *free, word *total) { HEALTHY; *total = capacity; *free = reported_free ? reported_free : capacity - context->used; return OK; }

int cuDeviceGetAttribute(int *value, int which, int card) {
  ENTER;
  REQUIRE(which == HAS_PAGES || which == COMPUTE_MODE, INVALID);
  *value = which == HAS_PAGES ? !no_pages : prohibited ? PROHIBITED : 0;
  return OK;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  ENTER;
  int before = capture_mode;
  REQUIRE(*mode >= GLOBAL && *mode <= RELAXED, INVALID);
  capture_mode = *mode;
  *mode = before;
  return OK;
}

static int allocate(Kind kind, Context *context, word *out, word size) {
  REQUIRE(size > 0, INVALID);
  if (kind != PINNED && size > capacity - context->used) return NO_MEMORY;
  if (kind != PINNED) context->used += size;
  if (kind == HANDLE) created += size;
  *out = make(kind, context, kind == HANDLE ? 0 : map(size), size)->addr;
  return OK;
}

static int deallocate(Kind kind, word addr) {
  Object *o = find(kind, addr);
  REQUIRE(o && o->addr == addr && !o->flag, INVALID);
  if (kind == PLAIN || kind == HANDLE) o->context->used -= o->size;
  if (kind != HANDLE) munmap((void *)addr, o->size);
  destroy(o);
  return OK;
}

int cuMemAlloc_v2(word *out, word size) { HEALTHY; return allocate(PLAIN, context, out, size); }
int cuMemFree_v2(word addr) { HEALTHY; drain(context); return deallocate(PLAIN, addr); }
int cuMemHostAlloc(word *out, word size, unsigned flags) { HEALTHY; REQUIRE(flags == 1, INVALID); return allocate(PINNED, context, out, size); }
int cuMemFreeHost(word addr) { HEALTHY; drain(context); return deallocate(PINNED, addr); }

#define PROPERTIES(p) REQUIRE(!no_pages && p[0] == 1 && p[1] == 0 && p[2] == 1 && p[3] == context - contexts && !(p[4] | p[5] | p[6] | p[7]), INVALID)
int cuMemGetAllocationGranularity(word *out, int *p, int option) { HEALTHY; PROPERTIES(p); *out = PAGE; return OK; }
int cuMemCreate(word *out, word size, int *p, word flags) { HEALTHY; PROPERTIES(p); REQUIRE(size % PAGE == 0, INVALID); return allocate(HANDLE, context, out, size); }
int cuMemRelease(word handle) { HEALTHY; return deallocate(HANDLE, handle); }

int cuMemAddressReserve(word *out, word size, word alignment, word hint, word flags) {
  HEALTHY;
  REQUIRE(size > 0 && size % PAGE == 0, INVALID);
  *out = make(RESERVATION, context, map(size), size)->addr;
  return OK;
}

int cuMemAddressFree(word addr, word size) {
  HEALTHY;
  EACH(o) REQUIRE(o->kind != MAPPING || o->addr - addr >= size, INVALID);
  return deallocate(RESERVATION, addr);
}

int cuMemMap(word addr, word size, word offset, word name, word flags) {
  HEALTHY;
  Object *handle = find(HANDLE, name);
  REQUIRE(handle && !handle->flag && handle->size == size && addr % PAGE == 0 && within(RESERVATION, addr, size) && !find(MAPPING, addr), INVALID);
  (make(MAPPING, context, addr, size)->handle = handle)->flag = 1;
  if (handle->head) *(word *)addr = handle->head;
  return OK;
}

static int whole_mappings(word addr, word size) {
  for (Object *o; size > 0; addr += o->size, size -= o->size)
    if (!(o = find(MAPPING, addr)) || o->addr != addr || o->size > size) return 0;
  return 1;
}

int cuMemSetAccess(word addr, word size, int *access, word count) {
  HEALTHY;
  REQUIRE(whole_mappings(addr, size) && count == 1 && access[0] == 1 && access[1] == context - contexts && access[2] == 3, INVALID);
  EACH(o) if (o->kind == MAPPING && o->addr - addr < size) o->flag = 1;
  return OK;
}

// Like the driver's, it does not wait for queued work.
int cuMemUnmap(word addr, word size) {
  HEALTHY;
  REQUIRE(whole_mappings(addr, size), INVALID);
  for (word end = addr + size; addr < end;) {
    Object *o = find(MAPPING, addr);
    o->handle->head = *(word *)addr;
    madvise((void *)addr, o->size, MADV_DONTNEED);
    addr += o->size;
    o->handle->flag = 0;
    destroy(o);
  }
  return OK;
}

int cuMemcpyHtoDAsync_v2(word dst, word src, word size, word s) { HEALTHY; return enqueue(context, s, (Work){0, COPY_IN, dst, src, size}); }
int cuMemcpyDtoHAsync_v2(word dst, word src, word size, word s) { HEALTHY; return enqueue(context, s, (Work){0, COPY_OUT, dst, src, size}); }
int cuMemcpyDtoDAsync_v2(word dst, word src, word size, word s) { HEALTHY; return enqueue(context, s, (Work){0, COPY_ON, dst, src, size}); }
int cuMemsetD8Async(word dst, unsigned char value, word size, word s) { HEALTHY; return enqueue(context, s, (Work){0, FILL, dst, value, size}); }

#define FOUND(variable, kind, name) Object *variable = find(kind, name); REQUIRE(variable, BAD_HANDLE)
int cuStreamCreate(word *out, unsigned flags) { HEALTHY; REQUIRE(flags == 1, INVALID); *out = make(STREAM, context, 0, 0)->addr; return OK; }
int cuStreamGetCtx(word s, Context **out) { HEALTHY; FOUND(stream, STREAM, s); *out = stream->context; return OK; }
int cuStreamIsCapturing(word s, int *out) { HEALTHY; FOUND(stream, STREAM, s); *out = stream->flag; return OK; }
int cuStreamWaitEvent(word s, word e, unsigned flags) { HEALTHY; FOUND(event, EVENT, e); return enqueue(context, s, (Work){0, WAIT, (word)event->mark}); }

int cuStreamDestroy_v2(word s) {
  HEALTHY;
  FOUND(stream, STREAM, s);
  if (rule_count) advance(stream, NULL); // its user may have been refused every wait
  REQUIRE(!stream->first, INVALID);
  destroy(stream);
  return OK;
}

int cuStreamSynchronize(word s) {
  WAITS;
  spinning_waits++;
  FOUND(stream, STREAM, s);
  CONFLICTS(stream->flag, CAPTURE_UNSUPPORTED);
  while (advance(stream, NULL), stream->first) nap();
  return context->sticky;
}

int cuEventCreate(word *out, unsigned flags) { HEALTHY; *out = make(EVENT, context, 0, 0)->addr; return OK; }
int cuEventDestroy_v2(word e) { HEALTHY; FOUND(event, EVENT, e); destroy(event); return OK; }

int cuEventRecord(word e, word s) {
  HEALTHY;
  FOUND(event, EVENT, e);
  REQUIRE(event->context == context, BAD_HANDLE);
  FOUND(stream, STREAM, s);
  if (capture_at_record) stream->flag = 1;
  int result = enqueue(context, s, (Work){0, MARK, (word)(event->mark = calloc(1, sizeof(Mark)))});
  if (capture_at_record == 2) stream->flag = 0;
  capture_at_record = 0;
  return result;
}

int cuEventQuery(word e) {
  WAITS;
  FOUND(event, EVENT, e);
  CONFLICTS(event->mark->captured, CAPTURED_EVENT);
  reach(event->mark);
  return event->mark->done ? context->sticky : NOT_READY;
}

int cuEventSynchronize(word e) {
  WAITS;
  FOUND(event, EVENT, e);
  CONFLICTS(event->mark->captured, CAPTURED_EVENT);
  while (sleepy || (reach(event->mark), !event->mark->done)) nap();
  return context->sticky;
}

// No PTX is run. Two kernels are known by name: scale(values, count, factor) and hold(flag).
int cuModuleLoadData(word *out, const char *ptx) { HEALTHY; *out = make(MODULE, context, 0, 0)->addr; return OK; }
int cuModuleUnload(word m) { HEALTHY; FOUND(module, MODULE, m); destroy(module); return OK; }

int cuModuleGetFunction(word *out, word m, const char *name) {
  HEALTHY;
  *out = !strcmp(name, "scale") ? SCALE : !strcmp(name, "hold") ? HOLD : 0;
  return *out ? OK : NOT_FOUND;
}

int cuLaunchKernel(word kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, word s, void **args, void **extra) {
  HEALTHY;
  if (kernel == HOLD) return enqueue(context, s, (Work){0, HOLD, *(word *)args[0]});
  word count = *(uint32_t *)args[1];
  REQUIRE((word)gx * bx >= count, INVALID);
  return enqueue(context, s, (Work){0, SCALE, *(word *)args[0], *(uint32_t *)args[2], 4 * count});
}
