"""Where each op is declared, and its role. tools/document_ops.py writes this file."""

FAMILIES = {
    "array.diagonals": """
        ConjugateTranspose Diag DiagPart MatrixDiag MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3
        MatrixDiagV2 MatrixDiagV3 MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3
    """,
    "array.dynamic_slices": """
        XlaDynamicSlice XlaDynamicUpdateSlice
    """,
    "array.filling": """
        Fill MatrixBandPart OneHot OnesLike Range ZerosLike
    """,
    "array.gathering": """
        Gather GatherNd GatherV2 TopKV2 Where
    """,
    "array.identities": """
        Const EnsureShape GuaranteeConst Identity IdentityN NoOp Placeholder PlaceholderV2
        PlaceholderWithDefault PreventGradient Snapshot StopGradient
    """,
    "array.joining": """
        Concat ConcatV2 MirrorPad Pack Pad PadV2 Tile
    """,
    "array.partitions": """
        DynamicPartition DynamicStitch ParallelDynamicStitch
    """,
    "array.rearranging": """
        BatchToSpace DataFormatDimMap DataFormatVecPermute Empty LinSpace ParallelConcat Reverse
        ReverseSequence Roll SpaceToBatch
    """,
    "array.scattering": """
        InplaceUpdate ResourceScatterAdd ResourceScatterDiv ResourceScatterMax ResourceScatterMin
        ResourceScatterMul ResourceScatterNdAdd ResourceScatterNdMax ResourceScatterNdMin
        ResourceScatterNdSub ResourceScatterNdUpdate ResourceScatterSub ResourceScatterUpdate
        ResourceStridedSliceAssign ScatterAdd ScatterDiv ScatterMax ScatterMin ScatterMul ScatterNd
        ScatterNdAdd ScatterNdMax ScatterNdMin ScatterNdNonAliasingAdd ScatterNdSub ScatterNdUpdate
        ScatterSub ScatterUpdate StridedSliceAssign TensorScatterAdd TensorScatterMax TensorScatterMin
        TensorScatterSub TensorScatterUpdate TensorStridedSliceUpdate
    """,
    "array.sets": """
        DenseToDenseSetOperation DenseToSparseSetOperation EditDistance SetSize
        SparseToSparseSetOperation
    """,
    "array.shaping": """
        Bitcast BroadcastArgs BroadcastTo ExpandDims InvertPermutation Rank Reshape Shape ShapeN Size
        Squeeze Transpose
    """,
    "array.slicing": """
        ReverseV2 Slice Split SplitV StridedSlice Unpack
    """,
    "array.space_to_batch": """
        BatchToSpaceND DepthToSpace SpaceToBatchND SpaceToDepth
    """,
    "control.collectives": """
        CollectiveBcastRecv CollectiveBcastRecvV2 CollectiveBcastSend CollectiveBcastSendV2
        CollectiveGather CollectiveGatherV2 CollectiveReduce CollectiveReduceV2 TPUReplicatedInput
        TPUReplicatedOutput _EagerConst
    """,
    "control.functional": """
        Assert Case CheckNumerics CheckNumericsV2 For If PartitionedCall StatefulPartitionedCall
        StatelessCase StatelessIf StatelessWhile ToBool While
    """,
    "control.v1_frames": """
        ControlTrigger Enter Exit FakeParam LoopCond Merge NextIteration RefEnter RefExit RefMerge
        RefNextIteration RefSwitch Switch _DeadTensor _SwitchN
    """,
    "image.codecs": """
        DecodeAndCropJpeg DecodeBmp DecodeGif DecodeImage DecodeJpeg DecodePng EncodeJpeg EncodePng
        ExtractJpegShape
    """,
    "image.color": """
        AdjustContrast AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV
    """,
    "image.detection": """
        CombinedNonMaxSuppression NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3
        NonMaxSuppressionV4 NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps
    """,
    "image.resize_filters": """
        ResizeArea ResizeBicubic ResizeBicubicGrad ResizeBilinearGrad ResizeNearestNeighborGrad
        ScaleAndTranslate ScaleAndTranslateGrad
    """,
    "image.resizing": """
        ResizeBilinear ResizeNearestNeighbor
    """,
    "image.warping": """
        CropAndResize CropAndResizeGradBoxes CropAndResizeGradImage ImageProjectiveTransformV2
        ImageProjectiveTransformV3
    """,
    "io.csv": """
        DecodeCSV
    """,
    "io.examples": """
        ParseExample ParseExampleV2 ParseSequenceExample ParseSequenceExampleV2 ParseSingleExample
        ParseSingleSequenceExample
    """,
    "io.files": """
        MergeV2Checkpoints ReadFile RestoreV2 SaveV2 ShardedFilename WriteFile
    """,
    "linalg.decompositions": """
        Cholesky Cross LogMatrixDeterminant Lu MatrixDeterminant MatrixInverse MatrixSolve MatrixSolveLs
        MatrixTriangularSolve Qr SelfAdjointEigV2 Svd
    """,
    "linalg.products": """
        BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum MatMul
    """,
    "lists.batches": """
        TensorListConcat TensorListConcatLists TensorListConcatV2 TensorListPushBackBatch
        TensorListScatter TensorListScatterIntoExistingList TensorListScatterV2 TensorListSplit
    """,
    "lists.optionals": """
        OptionalFromValue OptionalGetValue OptionalHasValue OptionalNone
    """,
    "lists.tensor_arrays": """
        StackCloseV2 StackPopV2 StackPushV2 StackV2 TensorArrayCloseV3 TensorArrayConcatV3
        TensorArrayGatherV3 TensorArrayGradV3 TensorArrayReadV3 TensorArrayScatterV3 TensorArraySizeV3
        TensorArraySplitV3 TensorArrayV3 TensorArrayWriteV3
    """,
    "lists.tensor_lists": """
        EmptyTensorList TensorListElementShape TensorListFromTensor TensorListGather TensorListGetItem
        TensorListLength TensorListPopBack TensorListPushBack TensorListReserve TensorListResize
        TensorListSetItem TensorListStack
    """,
    "lookup.table_ops": """
        HashTable HashTableV2 InitializeTable InitializeTableFromTextFile InitializeTableFromTextFileV2
        InitializeTableV2 LookupTableExport LookupTableExportV2 LookupTableFind LookupTableFindV2
        LookupTableImport LookupTableImportV2 LookupTableInsert LookupTableInsertV2 LookupTableRemoveV2
        LookupTableSize LookupTableSizeV2 MutableDenseHashTable MutableDenseHashTableV2 MutableHashTable
        MutableHashTableOfTensors MutableHashTableOfTensorsV2 MutableHashTableV2
    """,
    "math.arithmetic": """
        Abs Add AddN AddV2 Ceil ClipByValue Div DivNoNan Floor FloorDiv FloorMod Inv Maximum Minimum Mod
        Mul MulNoNan Neg Pow RealDiv Reciprocal Rint Round Rsqrt Sign Sqrt Square SquaredDifference Sub
        TruncateDiv TruncateMod Xdivy Xlog1py Xlogy
    """,
    "math.casts": """
        Angle Cast Complex ComplexAbs Conj Imag Real
    """,
    "math.counting": """
        Bincount DenseBincount HistogramFixedWidth ListDiff RaggedBincount SparseBincount Unique
        UniqueV2 UniqueWithCounts UniqueWithCountsV2
    """,
    "math.logic": """
        ApproximateEqual BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterEqual Invert IsFinite
        IsInf IsNan LeftShift Less LessEqual LogicalAnd LogicalNot LogicalOr NotEqual RightShift Select
        SelectV2
    """,
    "math.reductions": """
        All Any ArgMax ArgMin Cumprod Cumsum EuclideanNorm L2Loss Max Mean Min Prod Sum
    """,
    "math.searching": """
        Bucketize InTopK InTopKV2 LowerBound TopK UnravelIndex UpperBound
    """,
    "math.segments": """
        SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SegmentSumV2 SparseSegmentMean
        SparseSegmentMeanGrad SparseSegmentMeanGradV2 SparseSegmentMeanWithNumSegments
        SparseSegmentSqrtN SparseSegmentSqrtNGrad SparseSegmentSqrtNGradV2
        SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumGrad SparseSegmentSumGradV2
        SparseSegmentSumWithNumSegments UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd
        UnsortedSegmentSum
    """,
    "math.special_functions": """
        BesselI0 BesselI0e BesselI1 BesselI1e Betainc CumulativeLogsumexp Digamma Erfinv Igamma
        IgammaGradA Igammac Lgamma Ndtri NextAfter Polygamma PopulationCount Zeta
    """,
    "math.transcendental": """
        Acos Acosh Asin Asinh Atan Atan2 Atanh Cos Cosh Erf Erfc Exp Expm1 Log Log1p Sin Sinh Tan Tanh
    """,
    "nn.activations": """
        BiasAdd BiasAddV1 Elu LeakyRelu LogSoftmax Relu Relu6 Selu Sigmoid Softmax Softplus Softsign
    """,
    "nn.backward": """
        BiasAddGrad BroadcastGradientArgs ConcatOffset EluGrad LeakyReluGrad MirrorPadGrad
        ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad
        SqrtGrad StridedSliceGrad TanhGrad
    """,
    "nn.convolution": """
        Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2
        Conv3DBackpropInputV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
        DepthwiseConv2dNativeBackpropInput
    """,
    "nn.ctc": """
        CTCBeamSearchDecoder CTCGreedyDecoder CTCLoss
    """,
    "nn.frozen_graph_ops": """
        BatchNormWithGlobalNormalization FusedPadConv2D FusedResizeAndPadConv2D
    """,
    "nn.fused": """
        _FusedBatchNormEx _FusedConv2D _FusedDepthwiseConv2dNative _FusedMatMul
    """,
    "nn.losses": """
        SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits
    """,
    "nn.normalization": """
        FusedBatchNorm FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3 FusedBatchNormV2
        FusedBatchNormV3 LRN LRNGrad
    """,
    "nn.patches": """
        Dilation2D Dilation2DBackpropFilter Dilation2DBackpropInput ExtractImagePatches
        ExtractVolumePatches
    """,
    "nn.pooling": """
        AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2
    """,
    "nn.pooling_gradients": """
        AvgPool3DGrad AvgPoolGrad MaxPool3DGrad MaxPool3DGradGrad MaxPoolGrad MaxPoolGradGrad
        MaxPoolGradGradV2 MaxPoolGradV2 MaxPoolGradWithArgmax MaxPoolWithArgmax
    """,
    "nn.recurrent": """
        BlockLSTM BlockLSTMGrad BlockLSTMGradV2 BlockLSTMV2 GRUBlockCell GRUBlockCellGrad LSTMBlockCell
        LSTMBlockCellGrad
    """,
    "quantization.fake_quantize": """
        FakeQuantWithMinMaxArgs FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVars
        FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannel
        FakeQuantWithMinMaxVarsPerChannelGradient
    """,
    "quantization.quantize": """
        Dequantize QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3
        QuantizeAndDequantizeV4 QuantizeAndDequantizeV4Grad QuantizeV2
    """,
    "ragged.conversions": """
        RaggedGather RaggedRange RaggedTensorToSparse RaggedTensorToTensor
    """,
    "ragged.variants": """
        RaggedTensorFromVariant RaggedTensorToVariant RaggedTensorToVariantGradient
    """,
    "random.sampling": """
        Multinomial RandomShuffle RandomStandardNormal RandomUniform RandomUniformInt RngReadAndSkip
        StatelessMultinomial StatelessRandomGetAlg StatelessRandomGetKeyCounter
        StatelessRandomGetKeyCounterAlg StatelessRandomNormal StatelessRandomNormalV2
        StatelessRandomUniform StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2
        StatelessRandomUniformInt StatelessRandomUniformIntV2 StatelessRandomUniformV2 StatelessShuffle
        StatelessTruncatedNormal StatelessTruncatedNormalV2 TruncatedNormal
    """,
    "signal.audio": """
        AudioSpectrogram DecodeWav EncodeWav Mfcc
    """,
    "signal.fourier": """
        FFT FFT2D FFT3D IFFT IFFT2D IFFT3D IRFFT IRFFT2D IRFFT3D RFFT RFFT2D RFFT3D _Magnitude _RealFFT
    """,
    "sparse.arithmetic": """
        SparseAdd SparseAddGrad SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul SparseMatMul
        SparseReduceMax SparseReduceMaxSparse SparseReduceSum SparseReduceSumSparse SparseSoftmax
        SparseSparseMaximum SparseSparseMinimum SparseTensorDenseAdd SparseTensorDenseMatMul
    """,
    "sparse.serialization": """
        DeserializeManySparse DeserializeSparse SerializeManySparse SerializeSparse
    """,
    "sparse.shaping": """
        RaggedFillEmptyRows RaggedFillEmptyRowsGrad SparseConcat SparseFillEmptyRows
        SparseFillEmptyRowsGrad SparseReorder SparseReshape SparseSlice SparseSliceGrad SparseSplit
        SparseToDense
    """,
    "state.optimizers": """
        ApplyAdam ApplyGradientDescent ApplyMomentum ResourceApplyAdagrad ResourceApplyAdagradV2
        ResourceApplyAdam ResourceApplyCenteredRMSProp ResourceApplyGradientDescent
        ResourceApplyKerasMomentum ResourceApplyMomentum ResourceApplyRMSProp ResourceSparseApplyAdagrad
        ResourceSparseApplyAdagradV2 ResourceSparseApplyCenteredRMSProp ResourceSparseApplyKerasMomentum
        ResourceSparseApplyMomentum ResourceSparseApplyRMSProp
    """,
    "state.variables": """
        Assign AssignAdd AssignAddVariableOp AssignSub AssignSubVariableOp AssignVariableOp
        DestroyResourceOp DisableCopyOnRead IsVariableInitialized ReadVariableOp RefIdentity
        ResourceGather ResourceGatherNd VarHandleOp VarIsInitializedOp Variable VariableShape VariableV2
    """,
    "text.buckets": """
        Fingerprint StringToHashBucket StringToHashBucketFast StringToHashBucketStrong
    """,
    "text.crosses": """
        RaggedCross SparseCross SparseCrossHashed SparseCrossV2
    """,
    "text.encodings": """
        DecodeBase64 DecodePaddedRaw DecodeRaw EncodeBase64 ParseTensor SerializeTensor
    """,
    "text.numerals": """
        AsString StringToNumber
    """,
    "text.printing": """
        Print PrintV2 StringFormat
    """,
    "text.regex": """
        RegexFullMatch RegexReplace StaticRegexFullMatch StaticRegexReplace
    """,
    "text.strings": """
        ReduceJoin StringJoin StringLength StringLower StringStrip StringUpper Substr
        UnsortedSegmentJoin
    """,
    "text.tokens": """
        StringNGrams StringSplit StringSplitV2
    """,
    "text.unicode": """
        UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode
    """,
}

ROLES = {
    "CALL": """
        PartitionedCall StatefulPartitionedCall
    """,
    "CASE": """
        Case StatelessCase
    """,
    "COLLECTIVE": """
        CollectiveBcastRecv CollectiveBcastRecvV2 CollectiveBcastSend CollectiveBcastSendV2
        CollectiveGather CollectiveGatherV2 CollectiveReduce CollectiveReduceV2
    """,
    "IDENTITY": """
        GuaranteeConst Identity IdentityN PreventGradient RefIdentity Snapshot StopGradient
    """,
    "IF": """
        If StatelessIf
    """,
    "PLACEHOLDER": """
        Placeholder PlaceholderV2 PlaceholderWithDefault
    """,
    "SHAPE": """
        Rank Shape ShapeN Size TensorListLength VariableShape
    """,
    "TABLE": """
        HashTable HashTableV2 MutableDenseHashTable MutableDenseHashTableV2 MutableHashTable
        MutableHashTableOfTensors MutableHashTableOfTensorsV2 MutableHashTableV2
    """,
    "V1_CONTROL": """
        ControlTrigger Enter Exit LoopCond Merge NextIteration RefEnter RefExit RefMerge
        RefNextIteration RefSwitch Switch _SwitchN
    """,
    "VARIABLE": """
        VarHandleOp Variable VariableV2
    """,
    "WHILE": """
        StatelessWhile While
    """,
}
