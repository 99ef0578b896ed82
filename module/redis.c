//go:build unix

// The module's entry points, and its calls into the server.
//
// Writes go through the low-level key API. Through RedisModule_Call, a slot that is moving out would
// allow the DEL that changes a key's type, and refuse the ZADD that follows. They are replicated as
// plain commands, so neither a replica nor an append-only file needs the module.

#include <signal.h>
#include <string.h>

#include "_cgo_export.h"

typedef struct context context;
typedef struct key key;
typedef struct string string;
typedef struct call_reply call_reply;

enum { OK = 0, FAILED = 1, READ_WRITE = 3, REPLY_INTEGER = 2, FIRST_KEY = 3 };

// The part of the module API that is used here. The server hands out each function by its name.
#define API(X) \
	X(void, SetModuleAttribs, (context *, const char *, int, int)) \
	X(void, SetModuleOptions, (context *, int)) \
	X(int, IsModuleNameBusy, (const char *)) \
	X(int, CreateCommand, (context *, const char *, int (*)(context *, string **, int), const char *, int, int, int)) \
	X(int, IsKeysPositionRequest, (context *)) \
	X(void, KeyAtPos, (context *, int)) \
	X(void, Log, (context *, const char *, const char *, ...)) \
	X(long long, Milliseconds, (void)) \
	X(void *, Realloc, (void *, size_t)) \
	X(string *, CreateString, (context *, const char *, size_t)) \
	X(void, FreeString, (context *, string *)) \
	X(const char *, StringPtrLen, (const string *, size_t *)) \
	X(int, StringToLongLong, (const string *, long long *)) \
	X(int, ReplyWithError, (context *, const char *)) \
	X(int, ReplyWithStringBuffer, (context *, const char *, size_t)) \
	X(call_reply *, Call, (context *, const char *, const char *, ...)) \
	X(int, CallReplyType, (call_reply *)) \
	X(long long, CallReplyInteger, (call_reply *)) \
	X(call_reply *, CallReplyArrayElement, (call_reply *, size_t)) \
	X(const char *, CallReplyStringPtr, (call_reply *, size_t *)) \
	X(void, FreeCallReply, (call_reply *)) \
	X(int, Replicate, (context *, const char *, const char *, ...)) \
	X(key *, OpenKey, (context *, string *, int)) \
	X(void, CloseKey, (key *)) \
	X(int, KeyType, (key *)) \
	X(int, DeleteKey, (key *)) \
	X(int, SetAbsExpire, (key *, long long)) \
	X(char *, StringDMA, (key *, size_t *, int)) \
	X(int, StringSet, (key *, string *)) \
	X(int, ZsetAdd, (key *, double, string *, int *)) \
	X(int, ZsetRem, (key *, string *, int *)) \
	X(int, ZsetFirstInLexRange, (key *, string *, string *)) \
	X(int, ZsetLastInLexRange, (key *, string *, string *)) \
	X(string *, ZsetRangeCurrentElement, (key *, double *)) \
	X(int, ZsetRangeNext, (key *)) \
	X(int, ZsetRangePrev, (key *)) \
	X(int, ZsetRangeEndReached, (key *)) \
	X(void, ZsetRangeStop, (key *)) \
	/* This is never called. It came with 7.0, as did the ACL check of a Call. */ \
	X(int, PublishMessageShard, (context *, string *, string *))

#define DECLARE(result, name, parameters) static result(*name) parameters;
API(DECLARE)

// The call under way.
static context *ctx;
static string **arguments, *key_name;
static key *opened;

// A buffer grows as needed, and is kept for the next call unless it has become large.
typedef struct {
	char *start;
	size_t length, size;
} buffer;

static buffer texts, list;

static void append(buffer *b, const void *start, size_t length) {
	if (b->length + length > b->size) {
		b->size = 2 * (b->length + length);
		b->start = Realloc(b->start, b->size);
	}
	memcpy(b->start + b->length, start, length);
	b->length += length;
}

static void shrink(buffer *b) {
	if (b->size > 1 << 20) b->start = Realloc(b->start, b->size = 1);
}

static text collected(void) { return (text){texts.start, texts.length}; }

static string *new_string(text t) { return CreateString(NULL, t.start, t.length); }

static void close_key(void) {
	if (opened) CloseKey(opened);
	opened = NULL;
}

int open_key(int argument) {
	close_key();
	key_name = arguments[argument];
	opened = OpenKey(ctx, key_name, READ_WRITE);
	return KeyType(opened);
}

text read_text(void) {
	text t = {0};
	t.start = StringDMA(opened, &t.length, 1);
	return t;
}

text read_range(text from, text to, long most, bool backwards) {
	string *min = new_string(from), *max = new_string(to);
	texts.length = 0;
	if ((backwards ? ZsetLastInLexRange : ZsetFirstInLexRange)(opened, min, max) == OK) {
		while (most > 0 && !ZsetRangeEndReached(opened)) {
			size_t length;
			string *member = ZsetRangeCurrentElement(opened, NULL);
			const char *start = StringPtrLen(member, &length);
			append(&texts, start, length + 1); // the server ends each with a NUL
			FreeString(NULL, member);
			if (--most > 0) (backwards ? ZsetRangePrev : ZsetRangeNext)(opened);
		}
		ZsetRangeStop(opened);
	}
	FreeString(NULL, min);
	FreeString(NULL, max);
	return collected();
}

static void collect(call_reply *r) {
	size_t length = 0;
	const char *start = CallReplyStringPtr(r, &length);
	if (start) append(&texts, start, length);
}

// The key API has no ranks, so the next two call commands.

text read_slice(long long first, long long last) {
	call_reply *r = Call(ctx, "ZRANGE", "sll", key_name, first, last);
	texts.length = 0;
	if (!r) return collected();
	for (size_t i = 0; CallReplyArrayElement(r, i); i++) {
		collect(CallReplyArrayElement(r, i));
		append(&texts, "", 1);
	}
	FreeCallReply(r);
	return collected();
}

// integer_of frees a reply, and returns its number or -1.
static long long integer_of(call_reply *r) {
	if (!r) return -1;
	long long n = CallReplyType(r) == REPLY_INTEGER ? CallReplyInteger(r) : -1;
	FreeCallReply(r);
	return n;
}

long long count_range(text from, text to) {
	return integer_of(Call(ctx, "ZLEXCOUNT", "sbb", key_name, from.start, from.length, to.start, to.length));
}

void set_text(text value, long long life_ms) {
	long long end = Milliseconds() + life_ms;
	string *s = new_string(value);
	StringSet(opened, s);
	SetAbsExpire(opened, end);
	Replicate(ctx, "SET", "sscl", key_name, s, "PXAT", end);
	FreeString(NULL, s);
}

void delete_key(void) {
	if (KeyType(opened) == TYPE_EMPTY) return;
	DeleteKey(opened);
	Replicate(ctx, "DEL", "s", key_name);
}

static string *zero;

static void write_members(text members, bool add) {
	list.length = 0;
	for (const char *at = members.start; at < members.start + members.length;) {
		size_t length = strlen(at);
		string *member = CreateString(NULL, at, length);
		if (add) {
			ZsetAdd(opened, 0, member, NULL);
			append(&list, &zero, sizeof zero);
		} else {
			ZsetRem(opened, member, NULL);
		}
		append(&list, &member, sizeof member);
		at += length + 1;
	}
	string **written = (string **)list.start;
	size_t n = list.length / sizeof *written;
	if (n > 0) Replicate(ctx, add ? "ZADD" : "ZREM", "sv", key_name, written, n);
	for (size_t i = 0; i < n; i++) {
		if (written[i] != zero) FreeString(NULL, written[i]);
	}
}

void update_members(text add, text remove, long long life_ms) {
	long long end = Milliseconds() + life_ms;
	if (KeyType(opened) == TYPE_STRING) delete_key();
	write_members(add, true);
	write_members(remove, false);
	SetAbsExpire(opened, end);
	Replicate(ctx, "PEXPIREAT", "sl", key_name, end);
}

bool publish(text channel, text message, bool sharded) {
	// Without the C, the user's rights to the channel would not be checked.
	return integer_of(Call(ctx, sharded ? "SPUBLISH" : "PUBLISH", "Cbb", channel.start, channel.length, message.start, message.length)) > 0;
}

text info(text section) {
	call_reply *r = Call(ctx, "INFO", "b", section.start, section.length);
	texts.length = 0;
	if (r) {
		collect(r);
		FreeCallReply(r);
	}
	return collected();
}

void log_warning(text message) { Log(ctx, "warning", "%.*s", (int)message.length, message.start); }

void reply(text value) { ReplyWithStringBuffer(ctx, value.length ? value.start : "", value.length); }

void reply_error(text message) { ReplyWithError(ctx, message.start); }

// Go turns a nil dereference into a panic by its handler of SIGSEGV, which the server replaces
// whenever crash-log-enabled is set.
static struct sigaction go_handler;

// A handler must not run on a goroutine's small stack. Go sees to that for those that it finds, but
// Redis 7.0 installs its watchdog's only when watchdog-period is set.
static void move_watchdog_to_signal_stack(void) {
	struct sigaction watchdog;
	sigaction(SIGALRM, NULL, &watchdog);
	if (watchdog.sa_flags & SA_ONSTACK) return;
	watchdog.sa_flags |= SA_ONSTACK;
	sigaction(SIGALRM, &watchdog, NULL);
}

static int apply(context *c, string **argv, int argc) {
	if (IsKeysPositionRequest(c)) {
		long long keys;
		if (argc < FIRST_KEY || StringToLongLong(argv[FIRST_KEY - 1], &keys) != OK) return OK;
		for (int i = 0; i < keys && FIRST_KEY + i < argc; i++) KeyAtPos(c, FIRST_KEY + i);
		return OK;
	}
	texts.length = list.length = 0;
	for (int i = 0; i < argc; i++) {
		size_t length;
		const char *start = StringPtrLen(argv[i], &length);
		if (texts.length + length > 1 << 26) return ReplyWithError(c, "ERR the arguments of 'qlock.apply' have over 64 MiB");
		append(&texts, start, length);
		append(&list, &texts.length, sizeof texts.length);
	}
	ctx = c;
	arguments = argv;
	move_watchdog_to_signal_stack();
	struct sigaction servers;
	sigaction(SIGSEGV, &go_handler, &servers);
	qlockApply(collected(), (size_t *)list.start, argc);
	if (servers.sa_sigaction != go_handler.sa_sigaction) sigaction(SIGSEGV, &servers, NULL);
	close_key();
	shrink(&texts);
	shrink(&list);
	return OK;
}

int RedisModule_OnLoad(context *c, string **argv, int argc) {
	int (*get_api)(const char *, void *) = *(void **)c; // a context starts with this function
	bool complete = true;
#define LOOK_UP(result, name, parameters) complete &= get_api("RedisModule_" #name, &name) == OK;
	API(LOOK_UP)
	if (IsModuleNameBusy("qlock")) return FAILED;
	SetModuleAttribs(c, "qlock", 1, 1);
	if (!complete || argc > 0) {
		Log(c, "warning", complete ? "the module takes no arguments" : "the module needs Redis 7.0 or later");
		return FAILED;
	}
	// The module keeps no data of its own. Unless it says so, the server turns these features off.
	enum { DISKLESS_LOAD = 1 << 2, VALKEY_SLOT_MIGRATION = 1 << 5 };
	void *valkey;
	SetModuleOptions(c, DISKLESS_LOAD | (get_api("ValkeyModule_Call", &valkey) == OK ? VALKEY_SLOT_MIGRATION : 0));
	// After a crash that test overwrites the memory of Go's threads, and the server can then hang instead of exit.
	integer_of(Call(c, "CONFIG", "ccc", "SET", "crash-memcheck-enabled", "no"));
	zero = CreateString(NULL, "0", 1);
	sigaction(SIGSEGV, NULL, &go_handler);
	// A full server refuses the command, and the client turns to the script, which still frees locks there.
	return CreateCommand(c, "qlock.apply", apply, "write deny-oom getkeys-api", 0, 0, 0);
}

// Go's runtime cannot be stopped, so a module that was loaded again would run the old code.
int RedisModule_OnUnload(context *c) { return FAILED; }
