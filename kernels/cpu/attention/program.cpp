// Interprets a score program, one vector loop for each instruction. A value that is the same in all
// rows of a piece is found for one row, and one that is the same in all columns for one run of
// them. Compiled once for each instruction set.
#include "cpu/attention/program.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {
namespace {

constexpr int kRun = 16;  // columns: a whole number of vectors of any type

template <class X>
struct Value {
  X* data;
  int row_step, column_step;

  // The run that starts at `column`.
  HIPDNN_INLINE X* operator()(int row, int column) const {
    return data + row * row_step + column * column_step;
  }
};

template <class T>
class Interpreter {
 public:
  Interpreter(const ProgramPlace& place, Matrix<T> scores)
      : place_(place), code_(place.job.program), args_(place.job.args), scores_(scores) {}

  void apply(Matrix<T> derivatives) {
    for_each_piece([&] {
      bool masks[kPieceRows];
      u8 uses = kForScore | (derivatives.data ? kForDerivative : 0);
      for (int r = 0; r < rows_; ++r) uses |= (masks[r] = needs_mask(r)) ? kForMask : 0;
      run(uses);
      if (code_.score >= 0) copy_out(scores_, code_.score);
      if (code_.derivative >= 0 && derivatives.data) copy_out(derivatives, code_.derivative);
      for (int r = 0; r < rows_; ++r) {
        if (masks[r]) hide(r);
      }
    });
  }

  void add_gradients(Matrix<T> d_scores) {
    for_each_piece([&] {
      run(kForGradients);
      for (int t = 0; t < code_.term_count; ++t) add_term(code_.terms[t], d_scores);
    });
  }

 private:
  template <class Visit>
  void for_each_piece(const Visit& visit) {
    for (row_ = 0; row_ < place_.rows; row_ += kPieceRows) {
      for (column_ = 0; column_ < size_of(place_.keys); column_ += kPieceColumns) {
        rows_ = lesser(kPieceRows, place_.rows - row_);
        columns_ = lesser(kPieceColumns, size_of(place_.keys) - column_);
        visit();
      }
    }
  }

  bool needs_mask(int r) const {
    const Query query = place_.queries[row_ + r];
    return block_needs_mask(place_.job.features, args_.block_mask, place_.batch, query.head,
                            query.index, place_.keys.begin);
  }

  template <class X>
  HIPDNN_INLINE Value<X> value(int n) const {
    const ScoreInstruction& instruction = code_.instructions[n];
    const int width = instruction.varies_by_column ? kPieceColumns : kRun;
    return {reinterpret_cast<X*>(place_.pieces + n * kPieceBytes),
            instruction.varies_by_row ? width : 0, instruction.varies_by_column};
  }

  // Calls visit(run, row, column) for each run that value n has.
  template <class X, class Visit>
  HIPDNN_INLINE void fill(int n, const Visit& visit) const {
    const Value<X> made = value<X>(n);
    const int rows = made.row_step ? rows_ : 1, columns = made.column_step ? columns_ : 1;
    for (int r = 0; r < rows; ++r) {
      for (int c = 0; c < columns; c += kRun) visit(made(r, c), r, c);
    }
  }

  // The same with lane(row, column, lane) giving each element.
  template <class X, class Lane>
  HIPDNN_INLINE void fill_lanes(int n, const Lane& lane) const {
    fill<X>(n, [&](X* run, int r, int c) {
      X lanes[kRun];  // overlaps no input, so the loop is vectorised
#pragma GCC unroll 1
      for (int l = 0; l < kRun; ++l) lanes[l] = lane(r, c, l);
      __builtin_memcpy(run, lanes, sizeof lanes);
    });
  }

  template <class Use>
  static HIPDNN_INLINE void with_type(DataType type, const Use& use) {
    type == DataType::FLOAT ? use(T()) : type == DataType::INT32 ? use(int()) : use(i64());
  }

  void run(u8 uses) const {
    for (int n = 0; n < code_.count; ++n) {
      const ScoreInstruction& instruction = code_.instructions[n];
      if (instruction.uses & uses)
        with_type(instruction.type, [&](auto x) { execute<decltype(x)>(n, instruction); });
    }
  }

  template <class X>
  void execute(int n, const ScoreInstruction& instruction) const {
    constexpr bool kIsReal = std::is_same_v<X, T>;
    if (instruction.op == ScoreOp::argument) {
      kIsReal ? read_scores(n) : read_index(n, ScoreArgument(instruction.immediate));
    } else if (instruction.op == ScoreOp::constant) {
      const X constant =
          kIsReal ? X(bits_as<double>(instruction.immediate)) : X(instruction.immediate);
      fill_lanes<X>(n, [=](int, int, int) { return constant; });
    } else if (instruction.op == ScoreOp::convert) {
      with_type(code_.instructions[instruction.inputs[0]].type, [&](auto from) {
        const auto source = value<decltype(from)>(instruction.inputs[0]);
        fill_lanes<X>(n, [=](int r, int c, int l) { return converted<X>(source(r, c)[l]); });
      });
    } else if (instruction.op == ScoreOp::gather) {
      gather<X>(n, instruction);
    } else {
      compute_one_of<X>(std::conditional_t<kIsReal, RealOps, IntegerOps>(), n, instruction);
    }
  }

  void read_scores(int n) const {
    for (int r = 0; r < rows_; ++r) {
      for (int c = 0; c < columns_; c += kLanes<T>)
        store(value<T>(n)(r, c), load(scores_[row_ + r] + column_ + c));
    }
  }

  void read_index(int n, ScoreArgument argument) const {
    const int first_key = place_.keys.begin + column_;
    if (argument == ScoreArgument::key)
      return fill_lanes<int>(n, [=](int, int c, int l) { return first_key + c + l; });
    fill<int>(n, [&](int* run, int r, int) {
      const Query query = place_.queries[row_ + r];
      const int index = argument == ScoreArgument::query  ? query.index
                        : argument == ScoreArgument::head ? query.head
                                                          : place_.batch;
      for (int l = 0; l < kRun; ++l) run[l] = index;
    });
  }

  template <class X, ScoreOp... kOps>
  void compute_one_of(ScoreOps<kOps...>, int n, const ScoreInstruction& instruction) const {
    ((instruction.op == kOps ? compute<X, kOps>(n, instruction.inputs) : void()), ...);
  }

  template <class X, ScoreOp kOp>
  void compute(int n, const int* inputs) const {
    const Value<X> x = value<X>(inputs[0]), y = value<X>(inputs[1]), z = value<X>(inputs[2]);
    if constexpr (std::is_same_v<X, T>) {
      fill<T>(n, [=](T* run, int r, int c) {
        HIPDNN_NO_UNROLL
        for (int l = 0; l < kRun; l += kLanes<T>) {
          store(run + l, real_op<kOp, T, Vector<T>, Vector<BitsOf<T>>>(
                             load(x(r, c) + l), load(y(r, c) + l), load(z(r, c) + l)));
        }
      });
    } else {
      fill_lanes<X>(n, [=](int r, int c, int l) {
        return integer_op<kOp, X, BitsOf<X>>(x(r, c)[l], y(r, c)[l], z(r, c)[l]);
      });
    }
  }

  struct Elements {
    i64 offsets[kRun] = {};
    u32 numbers[kRun] = {};
  };

  HIPDNN_INLINE Elements locate(const ScoreInstruction& gather, int r, int c) const {
    Elements found;
    for (int a = 0; a < gather.input_count; ++a) {
      const Captures::Axis axis = args_.captures.axes[gather.first_axis + a];
      const int* const indices = value<int>(gather.inputs[a])(r, c);
#pragma GCC unroll 1
      for (int l = 0; l < kRun; ++l) {
        const auto next = CaptureElement{found.offsets[l], found.numbers[l]}.at(axis, indices[l]);
        found.offsets[l] = next.offset;
        found.numbers[l] = next.number;
      }
    }
    return found;
  }

  template <class X>
  void gather(int n, const ScoreInstruction& instruction) const {
    constexpr DataType kUsual = std::is_same_v<X, T> ? kTypeOf<T>
                                : sizeof(X) == 4     ? DataType::INT32
                                                     : DataType::INT64;
    const void* const data = args_.captures.data[instruction.immediate];
    const DataType type = instruction.stored_type;
    fill<X>(n, [&](X* run, int r, int c) {
      const Elements found = locate(instruction, r, c);
      if (type == kUsual) {
        for (int l = 0; l < kRun; ++l) run[l] = load_element<X>(data, kUsual, found.offsets[l]);
      } else {
#pragma GCC unroll 1
        for (int l = 0; l < kRun; ++l) run[l] = load_element<X>(data, type, found.offsets[l]);
      }
    });
  }

  void copy_out(Matrix<T> to, int n) const {
    const Value<T> from = value<T>(n);
    for (int r = 0; r < rows_; ++r) {
      for (int c = 0; c < columns_; c += kLanes<T>)
        store(to[row_ + r] + column_ + c, load(from(r, c)));
    }
  }

  void hide(int r) const {
    const Value<int> mask = value<int>(code_.mask);
    T* const row = scores_[row_ + r] + column_;
    for (int c = 0; c < columns_; c += kLanes<T>) {
      const auto kept = __builtin_convertvector(load<int, kLanes<T>>(mask(r, c)), Vector<T>);
      store(row + c, kept != 0 ? load(row + c) : broadcast(-kInfinity<T>));
    }
  }

  void add_term(GradientTerm term, Matrix<T> d_scores) const {
    const ScoreInstruction& gather = code_.instructions[term.gather];
    const Value<T> factors = value<T>(term.factor);
    GradientAdder<T> adder{static_cast<T*>(args_.captures.gradients[gather.immediate])};
    for (int r = 0; r < rows_; ++r) {
      const T* const row = d_scores[row_ + r] + column_;
      for (int c = 0; c < columns_; c += kRun) {
        const Elements found = locate(gather, r, c);
        for (int l = 0; l < lesser(kRun, columns_ - c); ++l)
          adder.add(found.numbers[l], row[c + l], factors(r, c)[l]);
      }
    }
    adder.flush();
  }

  const ProgramPlace& place_;
  const ScoreCode& code_;
  const AttentionArgs& args_;
  Matrix<T> scores_;
  int row_ = 0, column_ = 0, rows_ = 0, columns_ = 0;  // of the piece
};

}  // namespace

template <class T>
void StripProgram<T>::apply(const ProgramPlace& place, Matrix<T> scores, Matrix<T> derivatives) {
  Interpreter<T>(place, scores).apply(derivatives);
}

template <class T>
void StripProgram<T>::add_gradients(const ProgramPlace& place, Matrix<T> scores,
                                    Matrix<T> d_scores) {
  Interpreter<T>(place, scores).add_gradients(d_scores);
}

template struct StripProgram<float>;
template struct StripProgram<double>;

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
