// The kernels that tabaug/backends/native.py calls. Each takes its contiguous outputs, then the
// arguments of its twin in tabaug/backends/reference, then the number of threads.
#pragma once

#include "tensor.h"

namespace tabaug {

void random_words(Tensor out, Tensor seed, int stream, int threads);

void feature_scores(Tensor out, Tensor attention, Index skip, int threads);
void feature_scores_qk(Tensor out, Tensor q, Tensor k, Index skip, double scale, int threads);
void corrupt(Tensor mask, Tensor x, Tensor out, Tensor scores, Tensor attention, Tensor q, Tensor k,
             double scale, Index count, bool reverse, int mode, Tensor fill, Tensor donors,
             bool skip_own_row, Tensor seed, int threads);

void subset_kmeans(Tensor labels, Tensor centers, Tensor x, Tensor subsets, Tensor init, Index iters,
                   int threads);

void neighbours(Tensor distances, Tensor indices, Tensor queries, Tensor points, int threads);

void info_nce(Tensor loss, Tensor d_anchors, Tensor d_positives, Tensor anchors, Tensor positives,
              double temperature, Index offset, bool with_grad, int threads);
void tabcontrast_loss(Tensor loss, Tensor d_z, Tensor d_centers, Tensor z, Tensor center_z, Tensor labels,
                      double temperature, int min_shared, Index n_scored, bool with_grad, int threads);

void attention(Tensor out, Tensor qkv, double rate, Tensor seed, int threads);
void attention_backward(Tensor d_qkv, Tensor qkv, Tensor grad, double rate, Tensor seed, int threads);
void reglu(Tensor out, Tensor x, double rate, Tensor seed, int threads);
void reglu_backward(Tensor d_x, Tensor x, Tensor grad, double rate, Tensor seed, int threads);
void add_norm(Tensor total, Tensor normed, Tensor x, Tensor update, Tensor weight, Tensor bias, int threads);
void add_norm_backward(Tensor d_x, Tensor d_weight, Tensor d_bias, Tensor total, Tensor weight, Tensor total_grad,
                       Tensor normed_grad, int threads);

void mlp(Tensor out, Tensor kept, Tensor x, Tensors weights, Tensors biases, bool last_relu, double rate, Tensor seed,
         bool bf16, int threads);
void mlp_backward(Tensor d_x, Tensors d_weights, Tensors d_biases, Tensor x, Tensors weights, Tensor kept, Tensor grad,
                  bool last_relu, double rate, bool bf16, int threads);
void embed_cells(Tensor out, Tensor x, Tensors weights, Tensor ties, Tensor starts, Tensor with_missing, double gain,
                 double tolerance, int threads);
void embed_cells_backward(Tensors gradients, Tensor grad, Tensor x, Tensors weights, Tensor ties, Tensor starts,
                          Tensor with_missing, double gain, double tolerance, int threads);

void adamw(Tensors weights, Tensors gradients, Tensor moments, Tensor rate, Tensor steps, double mean_beta,
           double square_beta, double weight_decay, Tensors averages, double averaged_share, int threads);

void interpolate(Tensor out, Tensor values, Tensor knots, Tensor levels, int threads);

}  // namespace tabaug
