/* What the public headers declare. */
{
  global:
    extern "C++" {
      lockstep::Main*;
      lockstep::DataParallel::*;
      lockstep::Run::*;
      lockstep::Step::*;
      lockstep::StepRange::*;
      lockstep::models::RegisterModel*;
      lockstep::models::Linear*;
      lockstep::models::Convol*;
      lockstep::models::BatchNorm*;
      lockstep::models::SyncBatchNorm*;
      lockstep::models::MaxPool*;
      lockstep::models::AverageOverPixels*;
      lockstep::models::Dropout*;
      lockstep::models::CrossEntropy*;
    };
    /* Type information and virtual tables. */
    _ZT?N8lockstep5ErrorE;
    _ZT?N8lockstep6models*LayerE;
  local:
    *;
};
