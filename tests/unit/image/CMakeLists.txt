foreach(topic unpack store)
  dsec_test(test_image_${topic} SOURCES test_${topic}.c tarball.c
            LIBRARIES dsec_image dsec_test_support PkgConfig::IMAGE_DEPS Threads::Threads)
endforeach()
