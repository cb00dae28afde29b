// The arguments that give a call's shape. Each word stands for one argument, from the first on,
// leaving out those that are floating-point numbers:
//
//   -        of no interest              name     an integer; repeated names make a list
//   =        the descriptor that is set  name[]   an array of integers
//   #        the length of the arrays    name@    a descriptor; name[@ is the first of an array
//
// A function that is not listed is timed all the same, but has no shape.

#pragma once

constexpr const char* kArguments = R"(
cudnnSetTensor4dDescriptor = - type dims dims dims dims
cudnnSetTensor4dDescriptorEx = type dims dims dims dims
cudnnSetTensorNdDescriptor = type # dims[]
cudnnSetTensorNdDescriptorEx = - type # dims[]
cudnnSetFilter4dDescriptor = type - dims dims dims dims
cudnnSetFilterNdDescriptor = type - # dims[]
cudnnSetConvolution2dDescriptor = padding padding stride stride dilation dilation
cudnnSetConvolutionNdDescriptor = # padding[] stride[] dilation[]
cudnnSetPooling2dDescriptor = - - window window padding padding stride stride
cudnnSetPoolingNdDescriptor = - - # window[] padding[] stride[]
cudnnSetRNNDescriptor - = hidden layers - - bidirectional cell algorithm
cudnnSetRNNDescriptor_v6 - = hidden layers - - bidirectional cell algorithm
cudnnSetRNNDescriptor_v8 = algorithm cell - bidirectional - - - - - hidden - layers
cudnnSetRNNDataDescriptor = type - dims dims dims

cudnnConvolutionForward - - x@ - w@ - how@ algorithm
cudnnConvolutionBiasActivationForward - - x@ - w@ - how@ algorithm
cudnnConvolutionBackwardData - - w@ - - - how@ algorithm - - - x@
cudnnConvolutionBackwardFilter - - x@ - - - how@ algorithm - - - w@
cudnnConvolutionBackwardBias - - x@
cudnnFindConvolutionForwardAlgorithm - x@ w@ how@
cudnnFindConvolutionForwardAlgorithmEx - x@ - w@ - how@
cudnnFindConvolutionBackwardDataAlgorithm - w@ - how@ x@
cudnnFindConvolutionBackwardDataAlgorithmEx - w@ - - - how@ x@
cudnnFindConvolutionBackwardFilterAlgorithm - x@ - how@ w@
cudnnFindConvolutionBackwardFilterAlgorithmEx - x@ - - - how@ w@

cudnnRNNForward - how@ - - x@
cudnnRNNBackwardData_v8 - how@ - - - - x@
cudnnRNNBackwardWeights_v8 - how@ - - x@
cudnnRNNForwardInference - how@ steps x[@
cudnnRNNForwardTraining - how@ steps x[@
cudnnRNNBackwardData - how@ steps - - - - - - - - - - - - - - x[@
cudnnRNNBackwardWeights - how@ steps x[@
cudnnRNNForwardInferenceEx - how@ x@
cudnnRNNForwardTrainingEx - how@ x@
cudnnRNNBackwardDataEx - how@ - - - - - - - - - - - - - - - - x@
cudnnRNNBackwardWeightsEx - how@ x@

cudnnBatchNormalizationForwardInference - - - - x@
cudnnBatchNormalizationForwardTraining - - - - x@
cudnnBatchNormalizationForwardTrainingEx - - - - - x@
cudnnBatchNormalizationBackward - - - - - - x@
cudnnBatchNormalizationBackwardEx - - - - - - - x@
cudnnNormalizationForwardInference - - - - - - x@
cudnnNormalizationForwardTraining - - - - - - x@
cudnnNormalizationBackward - - - - - - - - x@
cudnnPoolingForward - how@ - x@
cudnnPoolingBackward - how@ - - - - - x@
cudnnActivationForward - - - x@
cudnnActivationBackward - - - x@
cudnnSoftmaxForward - algorithm - - x@
cudnnSoftmaxBackward - algorithm - - x@
cudnnLRNCrossChannelForward - - - - x@
cudnnLRNCrossChannelBackward - - - - x@
cudnnDropoutForward - - x@
cudnnDropoutBackward - - x@
cudnnCTCLoss - x@
cudnnCTCLoss_v8 - - - x@
cudnnAddTensor - - - - - x@
cudnnOpTensor - - - x@
cudnnReduceTensor - - - - - - - x@
cudnnTransformTensor - - x@

cudnnBackendExecute - plan@
cudnnBackendFinalize plan@
cudnnBackendGetAttribute plan@
)";
