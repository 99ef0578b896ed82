// What the Go side may ask of the server while it runs the command. A text that is returned lasts
// until the next of these calls.

#include <stdbool.h>
#include <stddef.h>

typedef struct {
	const char *start;
	size_t length;
} text;

// The module API's types of key.
enum { TYPE_EMPTY = 0, TYPE_STRING = 1, TYPE_ZSET = 5 };

// open_key opens the key that an argument names, and returns its type. The next seven work on that key.
int open_key(int argument);
text read_text(void);
// Members are each followed by a NUL.
text read_range(text from, text to, long most, bool backwards);
text read_slice(long long first, long long last);
// count_range returns -1 if it fails.
long long count_range(text from, text to);
void set_text(text value, long long life_ms);
void update_members(text add, text remove, long long life_ms);
void delete_key(void);

bool publish(text channel, text message, bool sharded);
text info(text section);
void log_warning(text message);
void reply(text value);
// The message ends with a NUL.
void reply_error(text message);
