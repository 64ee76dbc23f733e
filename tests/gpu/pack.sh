#!/usr/bin/env bash
# Gathers what a GPU host may lack into build-bundle/: the generated parsers, cJSON, cmocka and xxHash. That folder
# and the sources together are build/gpu-bundle.tar.gz. Run it from the top, after a build of the parsers in build/.
set -euo pipefail
bundle=build-bundle

rm -rf $bundle
mkdir -p $bundle/{grammar,include/cjson,lib}
cp build/grammar/*.{tab.c,tab.h,lex.c} $bundle/grammar
sha256sum grammar/*/*.[ly] >$bundle/grammar/made-from
for header in cjson/cJSON.h cmocka.h xxhash.h; do
  cp "$(cc -M -include $header -x c /dev/null | grep -o -m 1 "[^ ]*/$header")" $bundle/include/$header
done
for library in libcjson.so.1 libcmocka.so.0; do cp -L "$(cc -print-file-name=$library)" $bundle/lib; done

{ git ls-files --cached --others --exclude-standard && echo $bundle; } |
  tar --create --gzip --file build/gpu-bundle.tar.gz --transform 's,^,pipesplit/,S' --ignore-failed-read --files-from -
echo "build/gpu-bundle.tar.gz: $(du -h build/gpu-bundle.tar.gz | cut -f1). Unpack it on the GPU host, and run tools/dev gpu-test there."
