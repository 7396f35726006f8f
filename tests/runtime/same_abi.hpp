// Whether our declaration of a vendor's type or function is passed and laid out as theirs is.
#pragma once

#include <cstddef>
#include <type_traits>

template <class T>
concept Complete = requires { sizeof(T); };

template <class T>
concept Integer = std::is_integral_v<T> || std::is_enum_v<T>;

template <class Ours, class Theirs>
constexpr bool same_type() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    if constexpr (Complete<A> && Complete<B>) return same_type<A, B>();
    // A pointer to void or to an undefined struct is a handle, and never stands for an output.
    if constexpr (Complete<A>) return false;
    return !std::is_scalar_v<B>;
  } else if constexpr (Integer<Ours> && Integer<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs);
  } else if constexpr (std::is_class_v<Ours> && std::is_class_v<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs) && alignof(Ours) == alignof(Theirs);
  } else {
    return std::is_same_v<Ours, Theirs>;
  }
}

template <class OurResult, class... Ours, class TheirResult, class... Theirs>
constexpr bool same_function(OurResult (*)(Ours...), TheirResult (*)(Theirs...)) {
  if constexpr (sizeof...(Ours) == sizeof...(Theirs)) {
    return same_type<OurResult, TheirResult>() && (same_type<Ours, Theirs>() && ...);
  }
  return false;
}
