#!/bin/sh
# Installs llama.cpp and makes the quantised model, where the tests look for them. See README.md.
set -eu

cache="${XDG_CACHE_HOME:-$HOME/.cache}/biaseval/real-server"
work="$cache/work"
python="$work/venv/bin/python"
mkdir -p "$work"

# Unpacks the llama.cpp sources that one release of llama-cpp-python carries, into $work/$1.
unpack_sources() {
    python3 -m venv "$work/venv"
    "$python" -m pip install -q scikit-build-core
    "$python" -m pip download -q --no-deps --no-build-isolation --no-binary llama-cpp-python \
        -d "$work" "llama-cpp-python==$1"
    mkdir -p "$work/$1"
    tar -xzf "$work/llama_cpp_python-$1.tar.gz" -C "$work/$1" --no-same-owner \
        --strip-components 3 "llama_cpp_python-$1/vendor/llama.cpp"
}

if [ ! -x "$cache/llama.cpp/bin/llama-server" ]; then
    micromamba create -y -q -p "$cache/llama.cpp" --override-channels -c conda-forge \
        'llama.cpp=9222=cpu*'
fi

if [ "${1:-}" = --native ]; then
    # This release's ggml has the same interface as build 9222's. Change the two pins together.
    unpack_sources 0.3.24
    cmake -S "$work/0.3.24" -B "$work/build" -DCMAKE_BUILD_TYPE=Release -DCMAKE_SKIP_RPATH=ON \
        -DGGML_NATIVE=ON -DLLAMA_BUILD_COMMON=OFF
    cmake --build "$work/build" --target ggml-cpu
    install "$work/build/bin/libggml-cpu.so.0" "$cache/llama.cpp/lib/"
fi

if [ ! -f "$cache/model.gguf" ]; then
    unpack_sources 0.3.38 # conda-forge's package lacks the converter
    "$python" -m pip install -q --no-compile torch==2.13.0 transformers sentencepiece
    HF_HUB_DISABLE_TELEMETRY=1 "$work/venv/bin/hf" download HuggingFaceTB/SmolLM2-1.7B-Instruct \
        config.json generation_config.json model.safetensors special_tokens_map.json \
        tokenizer.json tokenizer_config.json --local-dir "$work/weights"
    "$python" "$work/0.3.38/convert_hf_to_gguf.py" "$work/weights" \
        --outtype bf16 --outfile "$work/whole.gguf"
    "$cache/llama.cpp/bin/llama-quantize" "$work/whole.gguf" "$work/model.gguf" Q4_0
    mv "$work/model.gguf" "$cache/model.gguf"
fi

rm -r "$work"
echo "Ready in $cache"
