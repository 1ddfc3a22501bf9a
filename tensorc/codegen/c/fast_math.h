// The host has no fast forms, and glibc uses their names for itself, so it runs the precise ones.
#ifdef TENSORC_EMULATED
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __sinf sinf
#define __cosf cosf
#define __tanhf tanhf
#define __powf powf
#endif
