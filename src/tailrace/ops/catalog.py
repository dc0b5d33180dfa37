"""Where each op is declared, and its role. tools/document_ops.py writes this file."""

FAMILIES = {
    "array.diagonals": """
        Diag DiagPart MatrixDiag MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 MatrixDiagV2
        MatrixDiagV3 MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3
    """,
    "array.dynamic_slices": """
        XlaDynamicSlice XlaDynamicUpdateSlice
    """,
    "array.filling": """
        Empty Fill LinSpace MatrixBandPart OneHot OnesLike Range ZerosLike
    """,
    "array.gathering": """
        Gather GatherNd GatherV2 Where
    """,
    "array.identities": """
        Const EnsureShape GuaranteeConst Identity IdentityN NoOp Placeholder PlaceholderV2
        PlaceholderWithDefault PreventGradient Snapshot StopGradient
    """,
    "array.joining": """
        Concat ConcatOffset ConcatV2 Pack ParallelConcat Tile
    """,
    "array.padding": """
        MirrorPad MirrorPadGrad Pad PadV2
    """,
    "array.partitions": """
        DynamicPartition DynamicStitch ParallelDynamicStitch
    """,
    "array.reordering": """
        Reverse ReverseSequence ReverseV2 Roll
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
    "array.shaping": """
        Bitcast BroadcastArgs BroadcastGradientArgs BroadcastTo ConjugateTranspose ExpandDims
        InvertPermutation Rank Reshape Shape ShapeN Size Squeeze Transpose
    """,
    "array.slicing": """
        Slice Split SplitV StridedSlice StridedSliceGrad Unpack
    """,
    "array.space_to_batch": """
        BatchToSpace BatchToSpaceND DepthToSpace SpaceToBatch SpaceToBatchND SpaceToDepth
    """,
    "control.checks": """
        Assert CheckNumerics CheckNumericsV2
    """,
    "control.clock": """
        Timestamp
    """,
    "control.collectives": """
        CollectiveBcastRecv CollectiveBcastRecvV2 CollectiveBcastSend CollectiveBcastSendV2
        CollectiveGather CollectiveGatherV2 CollectiveReduce CollectiveReduceV2 TPUReplicatedInput
        TPUReplicatedOutput _EagerConst
    """,
    "control.functional": """
        Case For If PartitionedCall StatefulPartitionedCall StatelessCase StatelessIf StatelessWhile
        ToBool While
    """,
    "control.mutexes": """
        ConsumeMutexLock MutexLock MutexV2
    """,
    "control.v1_frames": """
        ControlTrigger Enter Exit FakeParam LoopCond Merge NextIteration RefEnter RefExit RefMerge
        RefNextIteration RefSwitch Switch _DeadTensor _SwitchN
    """,
    "data.batching": """
        BatchDataset BatchDatasetV2 DenseToSparseBatchDataset PaddedBatchDataset PaddedBatchDatasetV2
        ParallelBatchDataset RebatchDatasetV2 UnbatchDataset
    """,
    "data.caching": """
        CacheDataset CacheDatasetV2
    """,
    "data.files": """
        CSVDataset CSVDatasetV2 DatasetToTFRecord FixedLengthRecordDataset FixedLengthRecordDatasetV2
        TFRecordDataset TFRecordDatasetV2 TextLineDataset
    """,
    "data.fingerprints": """
        DatasetFingerprint
    """,
    "data.grouping": """
        GroupByReducerDataset GroupByWindowDataset WindowDataset
    """,
    "data.interleaving": """
        DirectedInterleaveDataset FlatMapDataset InterleaveDataset ParallelInterleaveDatasetV2
        ParallelInterleaveDatasetV3 ParallelInterleaveDatasetV4
    """,
    "data.iterators": """
        AnonymousIterator AnonymousIteratorV2 AnonymousIteratorV3 DatasetCardinality
        DatasetToSingleElement DeleteIterator DeserializeIterator GetElementAtIndex GetOptions Iterator
        IteratorFromStringHandle IteratorFromStringHandleV2 IteratorGetNext IteratorGetNextAsOptional
        IteratorGetNextSync IteratorToStringHandle IteratorV2 MakeIterator OneShotIterator ReduceDataset
        SerializeIterator
    """,
    "data.mapping": """
        FilterDataset MapDataset ParallelMapDataset ParallelMapDatasetV2 ScanDataset TakeWhileDataset
    """,
    "data.read_ahead": """
        PrefetchDataset
    """,
    "data.sequences": """
        AssertCardinalityDataset ConcatenateDataset IgnoreErrorsDataset OptionsDataset RepeatDataset
        ShardDataset ShuffleAndRepeatDataset SkipDataset TakeDataset UniqueDataset ZipDataset
    """,
    "data.shuffling": """
        DummyMemoryCache DummySeedGenerator RandomDataset RandomDatasetV2 ShuffleDataset
        ShuffleDatasetV3
    """,
    "data.snapshots": """
        LoadDataset SaveDataset SnapshotDatasetV2
    """,
    "data.sources": """
        ListDataset RangeDataset TensorDataset TensorSliceDataset
    """,
    "data.tables": """
        InitializeTableFromDataset
    """,
    "data.tuning": """
        FinalizeDataset LegacyParallelInterleaveDatasetV2 MapAndBatchDataset
        MaxIntraOpParallelismDataset ModelDataset OptimizeDataset ParallelInterleaveDataset
        PrivateThreadPoolDataset RewriteDataset
    """,
    "image.boxes": """
        DrawBoundingBoxes DrawBoundingBoxesV2 ExtractGlimpse ExtractGlimpseV2
    """,
    "image.codecs": """
        DecodeAndCropJpeg DecodeBmp DecodeGif DecodeImage DecodeJpeg DecodePng DecodeWebP EncodeJpeg
        EncodeJpegVariableQuality EncodePng ExtractJpegShape _DecodeSamples _JpegColors
    """,
    "image.color": """
        AdjustContrast AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV
    """,
    "image.detection": """
        CombinedNonMaxSuppression NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3
        NonMaxSuppressionV4 NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps
    """,
    "image.random_crops": """
        SampleDistortedBoundingBox SampleDistortedBoundingBoxV2 StatelessSampleDistortedBoundingBox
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
    "io.conversions": """
        DecodeCompressed DecodeJSONExample
    """,
    "io.csv": """
        DecodeCSV
    """,
    "io.examples": """
        ParseExample ParseExampleV2 ParseSequenceExample ParseSequenceExampleV2 ParseSingleExample
        ParseSingleSequenceExample
    """,
    "io.files": """
        MatchingFiles MergeV2Checkpoints ReadFile RestoreV2 SaveV2 ShardedFilename WriteFile
    """,
    "io.messages": """
        DecodeProtoV2 EncodeProto
    """,
    "io.summaries": """
        AudioSummaryV2 HistogramSummary ImageSummary MergeSummary ScalarSummary TensorSummaryV2
    """,
    "io.summary_writers": """
        CloseSummaryWriter CreateSummaryFileWriter FlushSummaryWriter SummaryWriter WriteGraphSummary
        WriteRawProtoSummary WriteSummary
    """,
    "linalg.banded": """
        BandedTriangularSolve TridiagonalMatMul TridiagonalSolve
    """,
    "linalg.decompositions": """
        Cholesky Cross LogMatrixDeterminant Lu MatrixDeterminant MatrixInverse MatrixSolve MatrixSolveLs
        MatrixTriangularSolve Qr SelfAdjointEigV2 Svd
    """,
    "linalg.products": """
        BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum MatMul
    """,
    "linalg.spectral": """
        Eig MatrixLogarithm MatrixSquareRoot
    """,
    "lists.batches": """
        TensorListConcatLists TensorListPushBackBatch
    """,
    "lists.optionals": """
        OptionalFromValue OptionalGetValue OptionalHasValue OptionalNone
    """,
    "lists.partitions": """
        TensorListConcat TensorListConcatV2 TensorListScatter TensorListScatterIntoExistingList
        TensorListScatterV2 TensorListSplit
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
    "lookup.constant_tables": """
        _FindEntries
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
        Mul MulNoNan Neg NextAfter Pow RealDiv Reciprocal Rint Round Rsqrt Sign Sqrt Square
        SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy
    """,
    "math.arithmetic_gradients": """
        ReciprocalGrad RsqrtGrad SqrtGrad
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
        IsInf IsNan LeftShift Less LessEqual LogicalAnd LogicalNot LogicalOr NotEqual PopulationCount
        RightShift Select SelectV2
    """,
    "math.reductions": """
        All Any ArgMax ArgMin EuclideanNorm L2Loss Max Mean Min Prod Sum
    """,
    "math.scans": """
        Cumprod Cumsum CumulativeLogsumexp
    """,
    "math.searching": """
        Bucketize LowerBound UnravelIndex UpperBound
    """,
    "math.segments": """
        SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SegmentSumV2 SparseSegmentMean
        SparseSegmentMeanGrad SparseSegmentMeanGradV2 SparseSegmentMeanWithNumSegments
        SparseSegmentSqrtN SparseSegmentSqrtNGrad SparseSegmentSqrtNGradV2
        SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumGrad SparseSegmentSumGradV2
        SparseSegmentSumWithNumSegments UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd
        UnsortedSegmentSum
    """,
    "math.sobol": """
        SobolSample
    """,
    "math.special_functions": """
        BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0 BesselK0e BesselK1 BesselK1e
        BesselY0 BesselY1 Betainc Dawsn Digamma Erfinv Expint FresnelCos FresnelSin Igamma IgammaGradA
        Igammac Lgamma Ndtri Polygamma RandomGammaGrad Spence Zeta
    """,
    "math.top_k": """
        InTopK InTopKV2 TopK TopKV2
    """,
    "math.transcendental": """
        Acos Acosh Asin Asinh Atan Atan2 Atanh Cos Cosh Erf Erfc Exp Expm1 Log Log1p Sin Sinh Tan Tanh
    """,
    "nn.activation_gradients": """
        BiasAddGrad EluGrad LeakyReluGrad Relu6Grad ReluGrad SeluGrad SigmoidGrad SoftplusGrad
        SoftsignGrad TanhGrad
    """,
    "nn.activations": """
        BiasAdd BiasAddV1 Elu LeakyRelu LogSoftmax Relu Relu6 Selu Sigmoid Softmax Softplus Softsign
    """,
    "nn.convolution": """
        Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2
        Conv3DBackpropInputV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropFilter
        DepthwiseConv2dNativeBackpropInput
    """,
    "nn.ctc": """
        CTCBeamSearchDecoder CTCGreedyDecoder CTCLoss
    """,
    "nn.data_formats": """
        DataFormatDimMap DataFormatVecPermute
    """,
    "nn.fractional_pooling": """
        FractionalAvgPool FractionalAvgPoolGrad FractionalMaxPool FractionalMaxPoolGrad
    """,
    "nn.frozen_graph_ops": """
        BatchNormWithGlobalNormalization FusedPadConv2D FusedResizeAndPadConv2D
    """,
    "nn.fused": """
        _FusedBatchNormEx _FusedConv2D _FusedDepthwiseConv2dNative _FusedMatMul
    """,
    "nn.isotonic": """
        IsotonicRegression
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
        BlockLSTM BlockLSTMGrad BlockLSTMGradV2 BlockLSTMV2 CudnnRNN GRUBlockCell GRUBlockCellGrad
        LSTMBlockCell LSTMBlockCellGrad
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
    "random.candidates": """
        AllCandidateSampler ComputeAccidentalHits FixedUnigramCandidateSampler
        LearnedUnigramCandidateSampler LogUniformCandidateSampler UniformCandidateSampler
    """,
    "random.index_shuffle": """
        RandomIndexShuffle
    """,
    "random.parameterized": """
        RandomGamma RandomPoissonV2 StatefulRandomBinomial StatelessParameterizedTruncatedNormal
        StatelessRandomBinomial StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomPoisson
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
    "signal.complex_parts": """
        _Fourier _InParts _Magnitude
    """,
    "signal.fourier": """
        FFT FFT2D FFT3D IFFT IFFT2D IFFT3D IRFFT IRFFT2D IRFFT3D RFFT RFFT2D RFFT3D
    """,
    "sparse.arithmetic": """
        SparseAdd SparseAddGrad SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul SparseMatMul
        SparseReduceMax SparseReduceMaxSparse SparseReduceSum SparseReduceSumSparse SparseSoftmax
        SparseSparseMaximum SparseSparseMinimum SparseTensorDenseAdd SparseTensorDenseMatMul
    """,
    "sparse.counting": """
        DenseCountSparseOutput RaggedCountSparseOutput SparseCountSparseOutput
    """,
    "sparse.serialization": """
        DeserializeManySparse DeserializeSparse SerializeManySparse SerializeSparse
    """,
    "sparse.sets": """
        DenseToDenseSetOperation DenseToSparseSetOperation EditDistance SetSize
        SparseToSparseSetOperation
    """,
    "sparse.shaping": """
        RaggedFillEmptyRows RaggedFillEmptyRowsGrad SparseConcat SparseFillEmptyRows
        SparseFillEmptyRowsGrad SparseReorder SparseReshape SparseSlice SparseSliceGrad SparseSplit
        SparseToDense
    """,
    "state.gathering": """
        ResourceGather ResourceGatherNd
    """,
    "state.optimizers": """
        ApplyAdadelta ApplyAdagrad ApplyAdagradV2 ApplyAdam ApplyCenteredRMSProp ApplyFtrl ApplyFtrlV2
        ApplyGradientDescent ApplyMomentum ApplyProximalAdagrad ApplyProximalGradientDescent
        ApplyRMSProp ResourceApplyAdadelta ResourceApplyAdagrad ResourceApplyAdagradV2 ResourceApplyAdam
        ResourceApplyCenteredRMSProp ResourceApplyFtrl ResourceApplyFtrlV2 ResourceApplyGradientDescent
        ResourceApplyKerasMomentum ResourceApplyMomentum ResourceApplyProximalAdagrad
        ResourceApplyProximalGradientDescent ResourceApplyRMSProp ResourceSparseApplyAdadelta
        ResourceSparseApplyAdagrad ResourceSparseApplyAdagradV2 ResourceSparseApplyCenteredRMSProp
        ResourceSparseApplyFtrl ResourceSparseApplyFtrlV2 ResourceSparseApplyKerasMomentum
        ResourceSparseApplyMomentum ResourceSparseApplyProximalAdagrad
        ResourceSparseApplyProximalGradientDescent ResourceSparseApplyRMSProp SparseApplyAdadelta
        SparseApplyAdagrad SparseApplyAdagradV2 SparseApplyCenteredRMSProp SparseApplyFtrl
        SparseApplyFtrlV2 SparseApplyMomentum SparseApplyProximalAdagrad
        SparseApplyProximalGradientDescent SparseApplyRMSProp
    """,
    "state.variables": """
        Assign AssignAdd AssignAddVariableOp AssignSub AssignSubVariableOp AssignVariableOp
        DestroyResourceOp DisableCopyOnRead IsVariableInitialized ReadVariableOp RefIdentity VarHandleOp
        VarIsInitializedOp Variable VariableShape VariableV2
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
    "text.scripts": """
        UnicodeScript
    """,
    "text.strings": """
        ReduceJoin StringJoin StringLength StringLower StringStrip StringUpper Substr
        UnsortedSegmentJoin
    """,
    "text.tokens": """
        StringNGrams StringSplit StringSplitV2
    """,
    "text.unicode": """
        UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode UnicodeTranscode
    """,
}

ROLES = {
    "ASSIGNMENT": """
        Assign AssignAdd AssignAddVariableOp AssignSub AssignSubVariableOp AssignVariableOp
    """,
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
    "FUSED": """
        FusedPadConv2D _FusedConv2D _FusedDepthwiseConv2dNative _FusedMatMul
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
    "STEP_RESOURCE": """
        StackV2 TensorArrayGradV3 TensorArrayV3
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
