// Part of tailrace's libtensorflow: the element of a string tensor.
//
// A TF_TString has 24 bytes, and all zeros is the empty string. It starts with its length times four
// plus its form. Programs inline this code and pass the results on, so long strings come from malloc.
#ifndef TENSORFLOW_CORE_PLATFORM_CTSTRING_H_
#define TENSORFLOW_CORE_PLATFORM_CTSTRING_H_

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tailrace needs a little-endian machine"
#endif

typedef enum TF_TString_Type {
  TF_TSTR_SMALL = 0,   // The bytes are in the struct.
  TF_TSTR_LARGE = 1,   // It owns them, on the heap.
  TF_TSTR_OFFSET = 2,  // They lie at a distance from the struct.
  TF_TSTR_VIEW = 3,    // They are someone else's.
  TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;

enum { TF_TString_SmallCapacity = 22 };

// Keeps the bytes of a view alive.
typedef struct TStringOwnerCApi {
  void (*ref)(struct TStringOwnerCApi* self);
  bool (*unref)(struct TStringOwnerCApi* self);
  void* obj;
} TStringOwnerCApi;

typedef struct TF_TString {
  union {
    struct { uint8_t size; char str[TF_TString_SmallCapacity + 1]; } smll;
    struct { size_t size; size_t cap; char* ptr; } large;
    struct { uint32_t size; uint32_t offset; uint32_t count; } offset;
    struct { size_t size; const char* ptr; TStringOwnerCApi* owner_ref; } view;
    struct { uint8_t raw[24]; } raw;
  } u;
} TF_TString;

static inline void TF_TString_Init(TF_TString* s) { memset(s, 0, sizeof *s); }

static inline TF_TString_Type TF_TString_GetType(const TF_TString* s) {
  return (TF_TString_Type)(s->u.raw.raw[0] & TF_TSTR_TYPE_MASK);
}

static inline size_t TF_TString_GetSize(const TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  if (form == TF_TSTR_SMALL) return s->u.smll.size / 4u;
  return form == TF_TSTR_OFFSET ? s->u.offset.size / 4u : s->u.large.size / 4u;
}

// How long it can grow without moving; 0 if the bytes are not its own.
static inline size_t TF_TString_GetCapacity(const TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  if (form == TF_TSTR_SMALL) return TF_TString_SmallCapacity;
  return form == TF_TSTR_LARGE ? s->u.large.cap : 0;
}

static inline const char* TF_TString_GetDataPointer(const TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  if (form == TF_TSTR_SMALL) return s->u.smll.str;
  if (form == TF_TSTR_OFFSET) return (const char*)s + s->u.offset.offset;
  return form == TF_TSTR_LARGE ? s->u.large.ptr : s->u.view.ptr;
}

// Leaves it empty, so doing this twice is harmless.
static inline void TF_TString_Dealloc(TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  if (form == TF_TSTR_LARGE) free(s->u.large.ptr);
  if (form == TF_TSTR_VIEW && s->u.view.owner_ref) s->u.view.owner_ref->unref(s->u.view.owner_ref);
  TF_TString_Init(s);
}

// Not part of the API. The length must be within the capacity.
static inline char* tailrace_string_truncate(TF_TString* s, size_t size) {
  bool is_small = TF_TString_GetType(s) == TF_TSTR_SMALL;
  char* data = is_small ? s->u.smll.str : s->u.large.ptr;
  if (is_small) s->u.smll.size = (uint8_t)(size * 4);
  else s->u.large.size = size * 4 + TF_TSTR_LARGE;
  data[size] = '\0';
  return data;
}

// Not part of the API. Gives it new memory for `room` bytes, which starts with `size` from `data`.
static inline void tailrace_string_replace(TF_TString* s, const char* data, size_t size, size_t room) {
  TF_TString fresh;
  TF_TString_Init(&fresh);
  if (room > TF_TString_SmallCapacity) {
    fresh.u.large.size = TF_TSTR_LARGE;
    fresh.u.large.cap = room | 15;
    fresh.u.large.ptr = room < SIZE_MAX / 4 ? (char*)malloc(fresh.u.large.cap + 1) : NULL;
    if (!fresh.u.large.ptr) abort();  // None of the callers has a way to fail.
  }
  char* target = tailrace_string_truncate(&fresh, size);
  if (size) memcpy(target, data, size);
  TF_TString_Dealloc(s);
  *s = fresh;
}

static inline void TF_TString_Copy(TF_TString* s, const char* data, size_t size) {
  tailrace_string_replace(s, data, size, size);
}

static inline void TF_TString_Reserve(TF_TString* s, size_t room) {
  if (room <= TF_TString_SmallCapacity || room <= TF_TString_GetCapacity(s)) return;
  size_t size = TF_TString_GetSize(s);
  tailrace_string_replace(s, TF_TString_GetDataPointer(s), size, room > size ? room : size);
}

// At least doubles the capacity, if it must grow.
static inline void TF_TString_ReserveAmortized(TF_TString* s, size_t room) {
  size_t now = TF_TString_GetCapacity(s);
  if (room > now) TF_TString_Reserve(s, room > 2 * now ? room : 2 * now);
}

static inline char* TF_TString_ResizeUninitialized(TF_TString* s, size_t size) {
  size_t before = TF_TString_GetSize(s), room = TF_TString_GetCapacity(s);
  if (!room || size > room || (room > TF_TString_SmallCapacity && size <= TF_TString_SmallCapacity)) {
    tailrace_string_replace(s, TF_TString_GetDataPointer(s), before < size ? before : size, size);
  }
  return tailrace_string_truncate(s, size);
}

static inline char* TF_TString_Resize(TF_TString* s, size_t size, char filler) {
  size_t before = TF_TString_GetSize(s);
  char* data = TF_TString_ResizeUninitialized(s, size);
  if (size > before) memset(data + before, filler, size - before);
  return data;
}

// Bytes that are not its own are copied first.
static inline char* TF_TString_GetMutableDataPointer(TF_TString* s) {
  return TF_TString_GetCapacity(s) ? tailrace_string_truncate(s, TF_TString_GetSize(s))
                                   : TF_TString_ResizeUninitialized(s, TF_TString_GetSize(s));
}

static inline void TF_TString_AppendN(TF_TString* s, const char* data, size_t size) {
  if (!size) return;
  size_t before = TF_TString_GetSize(s);
  // The bytes may be its own, which are about to move.
  size_t own = (uintptr_t)data - (uintptr_t)TF_TString_GetDataPointer(s);
  TF_TString_ReserveAmortized(s, before + size);
  char* target = TF_TString_ResizeUninitialized(s, before + size);
  memcpy(target + before, own < before ? target + own : data, size);
}

static inline void TF_TString_Append(TF_TString* s, const TF_TString* more) {
  TF_TString_AppendN(s, TF_TString_GetDataPointer(more), TF_TString_GetSize(more));
}

static inline void TF_TString_AssignViewWithOwner(TF_TString* s, const char* data, size_t size,
                                                  TStringOwnerCApi* owner) {
  if (owner) owner->ref(owner);
  TF_TString_Dealloc(s);
  s->u.view.size = size * 4 + TF_TSTR_VIEW;
  s->u.view.ptr = data;
  s->u.view.owner_ref = owner;
}

// The bytes must outlast the string.
static inline void TF_TString_AssignView(TF_TString* s, const char* data, size_t size) {
  TF_TString_AssignViewWithOwner(s, data, size, NULL);
}

// Copies bytes that `from` owns, and makes a view of any others.
static inline void TF_TString_Assign(TF_TString* to, const TF_TString* from) {
  if (to == from) return;
  const char* data = TF_TString_GetDataPointer(from);
  size_t size = TF_TString_GetSize(from);
  TStringOwnerCApi* owner = TF_TString_GetType(from) == TF_TSTR_VIEW ? from->u.view.owner_ref : NULL;
  if (TF_TString_GetCapacity(from)) TF_TString_Copy(to, data, size);
  else TF_TString_AssignViewWithOwner(to, data, size, owner);
}

// Like TF_TString_Assign, but takes over what `from` has on the heap.
static inline void TF_TString_Move(TF_TString* to, TF_TString* from) {
  if (to == from || TF_TString_GetType(from) != TF_TSTR_LARGE) {
    TF_TString_Assign(to, from);
    return;
  }
  TF_TString_Dealloc(to);
  *to = *from;
  TF_TString_Init(from);
}

#endif
