// The rule for masks: each label is interpolated linearly, and the greatest wins.
// Both the C++ and the GPU compiler read this header, but a GPU uses only `elect`.
#pragma once

#include "sampling.h"

namespace roicrop {

// Two labels whose shares of a patch voxel are this close have tied.
constexpr double kLabelTie = 1e-5;
// A label with this share has won, whatever the rounding.
constexpr float kClearMajority = 0.501f;

ROICROP_INLINE float label_of(const Values& values, double stored) {
  return float(stored * values.slope + values.intercept);
}

// The label of the greatest share. ballots(cast) calls cast(label, share) for shares that sum to 1.
//
// Each pass weighs the lowest kAtOnce labels that no earlier pass has, so any number of labels
// needs no memory, and the order of the ballots decides nothing. Shares have the type `Real`, and
// a `Total` sums them.
template <class Real = double, class Total = Real, int kAtOnce = 8, class Ballots>
ROICROP_INLINE float elect(Ballots ballots) {
  constexpr Real kTie = Real(kLabelTie);
  float winner = not_a_number(), weighed = not_a_number();
  Real greatest = 0, left = 1;
  for (bool more = true; more && left > greatest - 2 * kTie;) {
    float labels[kAtOnce];  // ascending, then NaN in the free places
    Total shares[kAtOnce];
    ROICROP_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      labels[i] = not_a_number();
      shares[i] = 0;
    }
    more = false;
    ballots([&](float label, Real ballot) {
      if (!(ballot > 0) || label != label || label <= weighed) return;
      Total share = ballot;
      ROICROP_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (label > labels[i]) continue;
        if (label == labels[i]) {
          shares[i] += ballot;
          return;
        }
        const float old_label = labels[i];
        const Total old_share = shares[i];
        labels[i] = label;
        shares[i] = share;
        if (old_label != old_label) return;
        label = old_label;
        share = old_share;
      }
      more = true;
    });
    ROICROP_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const Real share = shares[i], lead = winner != winner ? 0 : winner == 0 ? -kTie : kTie;
      if (share > 0 && share > greatest + lead) {
        winner = labels[i];
        greatest = share;
      }
      left -= share;
    }
    weighed = labels[kAtOnce - 1];
  }
  return winner;
}

// The label of the output (i, j, k) of three tables. `inside` is its share of samples inside.
template <class T>
ROICROP_INLINE float label_from_tables(const T* voxels, const Values& values,
                                       const TapTable<float>& x, const TapTable<float>& y,
                                       const TapTable<float>& z, Index i, Index j, Index k,
                                       double inside) {
  return elect([&](auto cast) {
    for (Index c = z.starts[k]; c < z.starts[k + 1]; ++c) {
      for (Index b = y.starts[j]; b < y.starts[j + 1]; ++b) {
        const T* row = voxels + z.index[c] * z.voxel_stride + y.index[b] * y.voxel_stride;
        const float weight = z.weight[c] * y.weight[b];
        ROICROP_ROLLED
        for (Index a = x.starts[i]; a < x.starts[i + 1]; ++a) {
          cast(label_of(values, double(row[x.index[a] * x.voxel_stride])), weight * x.weight[a]);
        }
      }
    }
    cast(float(values.fill), 1 - inside);
  });
}

// The label of the patch voxel (x, y, z) if all that its samples can touch holds one, else NaN.
template <class T>
ROICROP_INLINE float sole_label(const T* voxels, const Axis (&axes)[3], const Values& values,
                                const Box& box, Index x, Index y, Index z) {
  Index low[3], high[3];
  bool inside = true;
  ROICROP_UNROLL
  for (int a = 0; a < 3; ++a) {
    const double(&row)[4] = box.patch_to_voxel[a];
    const double middle = row[0] * double(x) + (row[1] * double(y) + row[2] * double(z) + row[3]);
    double reach = 0;
    ROICROP_UNROLL
    for (int p = 0; p < 3; ++p) {
      if (box.samples[p] > 1) reach += 0.5 * (row[p] < 0 ? -row[p] : row[p]);
    }
    const double from = index_at(axes[a], middle - reach), to = index_at(axes[a], middle + reach);
    inside = inside && is_inside(axes[a], from) && is_inside(axes[a], to);
    low[a] = taps_at<kLinear>(axes[a], from, false).index[0];
    high[a] = taps_at<kLinear>(axes[a], to, false).index[1];
  }
  const T first =
      voxels[low[0] * axes[0].stride + low[1] * axes[1].stride + low[2] * axes[2].stride];
  for (Index k = low[2]; k <= high[2]; ++k) {
    for (Index j = low[1]; j <= high[1]; ++j) {
      const T* row = voxels + k * axes[2].stride + j * axes[1].stride;
      for (Index i = low[0]; i <= high[0]; ++i) {
        if (row[i * axes[0].stride] != first) return not_a_number();
      }
    }
  }
  const float label = label_of(values, double(first));
  return inside || values.extend_edge || label == float(values.fill) ? label : not_a_number();
}

// The label of the patch voxel (x, y, z) of a box at any angle.
template <class T>
ROICROP_INLINE float patch_label(const T* voxels, const Axis (&axes)[3], const Values& values,
                                 const Box& box, Index x, Index y, Index z) {
  const float sole = sole_label(voxels, axes, values, box, x, y, z);
  if (sole == sole) return sole;
  const double count = sample_count(box), each = 1 / count;
  return elect([&](auto cast) {
    Index inside = 0;
    const auto cast_corners = [&](const Taps<kLinear>(&taps)[3]) {
      ++inside;
      ROICROP_UNROLL
      for (int corner = 0; corner < 8; ++corner) {
        const int i = corner & 1, j = corner >> 1 & 1, k = corner >> 2;
        const T stored = voxels[taps[0].index[i] * axes[0].stride +
                                taps[1].index[j] * axes[1].stride +
                                taps[2].index[k] * axes[2].stride];
        const float weight = taps[0].weight[i] * taps[1].weight[j] * taps[2].weight[k];
        cast(label_of(values, double(stored)), weight * each);
      }
    };
    for_each_sample<kLinear>(axes, values.extend_edge, box, x, y, z, cast_corners);
    cast(float(values.fill), (count - double(inside)) * each);
  });
}

}  // namespace roicrop
