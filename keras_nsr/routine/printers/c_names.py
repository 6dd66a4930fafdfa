"""The names that C and the headers of a printed function keep for themselves.

They are those of standard C, and what glibc's headers add from POSIX and GNU.
"""

import re

HEADERS = ("math", "stdbool", "stdint", "stdio", "stdlib", "string")

_LANGUAGE = """
    alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum errno extern false float for goto i386 if inline int linux long main nullptr register
    restrict return short signed sizeof static static_assert struct switch thread_local true typedef
    typeof typeof_unqual union unix unsigned void volatile while
"""
_MATHEMATICS = """
    acos acosh acospi asin asinh asinpi atan atan2 atan2pi atanh atanpi canonicalize cbrt ceil
    compoundn copysign cos cosh cospi drem erf erfc exp exp10 exp10m1 exp2 exp2m1 expm1 fabs fdim
    finite floor fma fmax fmaximum fmaximum_mag fmaximum_mag_num fmaximum_num fmaxmag fmin fminimum
    fminimum_mag fminimum_mag_num fminimum_num fminmag fmod frexp fromfp fromfpx gamma getpayload
    hypot ilogb isinf isnan j0 j1 jn ldexp lgamma llogb llrint llround log log10 log10p1 log1p log2
    log2p1 logb logp1 lrint lround modf nan nearbyint nextafter nextdown nexttoward nextup pow pown
    powr remainder remquo rint rootn round roundeven rsqrt scalb scalbln scalbn setpayload
    setpayloadsig significand sin sincos sinh sinpi sqrt tan tanh tanpi tgamma totalorder
    totalordermag trunc ufromfp ufromfpx y0 y1 yn
"""
_LIBRARY = """
    BUFSIZ BYTE_ORDER EOF FILE INFINITY L_ctermid L_cuserid L_tmpnam MAXFLOAT NAN NFDBITS NULL
    P_tmpdir WCONTINUED WEXITED WEXITSTATUS WIFCONTINUED WIFEXITED WIFSIGNALED WIFSTOPPED WNOHANG
    WNOWAIT WSTOPPED WSTOPSIG WTERMSIG WUNTRACED a64l abort abs aligned_alloc alloca arc4random
    arc4random_buf arc4random_uniform asprintf at_quick_exit atexit atof atoi atol atoll basename
    bcmp bcopy bsearch bzero calloc canonicalize_file_name clearenv clearerr ctermid cuserid div
    dprintf ecvt exit explicit_bzero fclose fcloseall fcvt fd_mask fd_set fdopen feof ferror fflush
    ffs ffsl ffsll fgetc fgetpos fgets fileno flockfile fmemopen fopen fopencookie fpclassify
    fprintf fputc fputs fread free free_aligned_sized free_sized freopen fscanf fseek fseeko fsetpos
    ftell ftello ftrylockfile funlockfile fwrite gcvt getc getchar getdelim getenv getline
    getloadavg getpt getsubopt getw grantpt index initstate iscanonical iseqsig isfinite isgreater
    isgreaterequal isless islessequal islessgreater isnormal issignaling issubnormal isunordered
    iszero l64a labs lcong48 ldiv llabs lldiv malloc math_errhandling mblen mbstowcs mbtowc memccpy
    memchr memcmp memcpy memfrob memmem memmove mempcpy memrchr memset memset_explicit mkdtemp
    mkostemp mkostemps mkstemp mkstemps mktemp obstack_printf obstack_vprintf on_exit open_memstream
    pclose perror popen posix_memalign posix_openpt printf pselect ptsname putc putchar putenv puts
    putw qecvt qfcvt qgcvt qsort quick_exit rand random rawmemchr realloc reallocarray realpath
    remove rename renameat renameat2 rewind rindex rpmatch scanf secure_getenv seed48 select setbuf
    setbuffer setenv setlinebuf setstate setvbuf sigabbrev_np sigdescr_np signbit signgam snprintf
    sprintf srand srandom sscanf stderr stdin stdout stpcpy stpncpy strcasecmp strcasestr strcat
    strchr strchrnul strcmp strcoll strcpy strcspn strdup strdupa strerror strerrordesc_np
    strerrorname_np strfry strlcat strlcpy strlen strncasecmp strncat strncmp strncpy strndup
    strndupa strnlen strpbrk strrchr strsep strsignal strspn strstr strtok strverscmp strxfrm system
    tempnam tmpfile tmpnam u_char u_int u_long u_short uint ulong ungetc unlockpt unsetenv ushort
    va_list valloc vasprintf vdprintf vfprintf vfscanf vprintf vscanf vsnprintf vsprintf vsscanf
    wcstombs wctomb
"""
_FLOAT_TYPE = r"(f|l|f\d+x?)"
_FAMILIES = [
    "|".join(_LANGUAGE.split()),
    f"({'|'.join(_MATHEMATICS.split())}){_FLOAT_TYPE}?(_r)?",
    f"({'|'.join(_LIBRARY.split())})(64|_r|_l|_unlocked)?",
    f"(d|{_FLOAT_TYPE})(add|sub|mul|div|fma|sqrt){_FLOAT_TYPE}?",
    f"str(to|from)(d|ld|u?(l|ll|q)|{_FLOAT_TYPE})(_l)?",
    r"([dejlmns]rand|lcong|seed)48(_r)?|hto[bl]e\d+|[bl]e\d+toh",
    r"_[_A-Z]\w*|\w+_t",
    r"(EXIT|FD|FP|HUGE|M|MATH|RENAME|SEEK)_[A-Z0-9]\w*|SNAN\w*",
    r"[A-Z0-9_]+_(C|ENDIAN|MAX|MIN|WIDTH)",
]
_RESERVED = "|".join(_FAMILIES)


def is_reserved(identifier: str) -> bool:
    return re.fullmatch(_RESERVED, identifier) is not None
