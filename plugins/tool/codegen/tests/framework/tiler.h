// Calls emitted host code as the framework would. It reads one call a line, and answers each with a line.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <iostream>
#include <iterator>
#include <limits>
#include <map>
#include <utility>

#include "framework.h"

namespace tiler {
struct Package {
    gert::Registration inferDataType, inferShape, tiling;
};

template <typename T>
T Next(std::istream& words)
{
    T value{};
    words >> value;
    return value;
}

inline std::vector<int64_t> Numbers(std::istream& words)
{
    std::vector<int64_t> numbers(Next<size_t>(words));
    for (int64_t& number : numbers) {
        words >> number;
    }
    return numbers;
}

inline void ReadCall(std::istream& words, gert::TilingContext& call)
{
    words >> call.platform.vectorCores >> call.platform.cubeCores;
    for (uint64_t& bytes : call.platform.memoryBytes) {
        words >> bytes;
    }
    call.inputs.resize(Next<size_t>(words));
    for (gert::Shape& input : call.inputs) {
        input.dtype = static_cast<ge::DataType>(Next<int>(words));
        input.dims = Numbers(words);
    }
    call.outputs.resize(Next<size_t>(words));
    call.attrs.values.resize(Next<size_t>(words));
    for (auto& value : call.attrs.values) {
        words >> value.text >> value.real;
        value.numbers = Numbers(words);
        value.flag = value.real != 0;
    }
}

inline int Serve(const std::vector<Package>& packages)
{
    for (std::string line; std::getline(std::cin, line);) {
        std::istringstream words(line);
        const Package& package = packages.at(Next<size_t>(words));
        gert::TilingContext call;
        ReadCall(words, call);
        gert::logged.clear();
        const bool inferred = package.inferDataType.function(&call) == ge::GRAPH_SUCCESS &&
                              package.inferShape.function(&call) == ge::GRAPH_SUCCESS;
        const bool ok = inferred && package.tiling.function(&call) == ge::GRAPH_SUCCESS;
        std::cout << ok << ' ' << call.key << ' ' << call.blockDim << ' ' << call.workspace << ' ' << call.localMemory;
        std::cout << ' ' << call.scheduleMode << '\t';
        for (size_t i = 0; i < 64; ++i) {
            std::cout << static_cast<int64_t>(call.data[i]) << ' ';
        }
        for (const gert::Shape& output : call.outputs) {
            std::cout << '\t' << output.dtype;
            for (const int64_t extent : output.dims) {
                std::cout << ' ' << extent;
            }
        }
        std::cout << '\t' << gert::logged << std::endl;
    }
    return 0;
}
}  // namespace tiler
