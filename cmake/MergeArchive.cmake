# Run as a script: merges all of ARCHIVE, and what it needs of BORROWED, into OBJECT. Only the ps_ symbols that
# ARCHIVE itself defines stay global.
execute_process(COMMAND ${NM} --extern-only --defined-only ${ARCHIVE} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " T ps_[a-z0-9_]+" public "${symbols}")
list(TRANSFORM public REPLACE " T " "--keep-global-symbol=")
# objcopy keeps everything when it is told to keep nothing.
list(APPEND public --keep-global-symbol=ps_)

execute_process(COMMAND ${LINKER} -r -o ${OBJECT}.open --whole-archive ${ARCHIVE} --no-whole-archive ${BORROWED}
                COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${OBJCOPY} ${public} ${OBJECT}.open ${OBJECT} COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE ${OBJECT}.open)
